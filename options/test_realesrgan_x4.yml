# Table 1's Real-ESRGAN+, with its published weights, which are downloaded once.
base: test_supgan_x4.yml
name: test_realesrgan_x4

path:
  pretrain_network_g: realesrgan
