# Table 1's baseline.
base: test_supgan_x4.yml
name: test_bicubic_x4

network_g:
  type: Bicubic

path:
  pretrain_network_g: ~
