# The bundled model's second phase: all of SupGAN, at a size that one GPU trains in minutes.
base: ../train_supgan_x4.yml
name: train_small_x4

datasets:
  train:
    name: photos
    dataroot_gt: datasets/photos
    gt_size: 192
    use_rot: true
    num_worker_per_gpu: 12
    cache_mb: 400

network_g:
  num_block: 2
  upsampler: light

network_d:
  num_feat: 32

path:
  pretrain_network_g: experiments/pretrain_small_x4/models/net_g_latest.pth

train:
  total_iter: 30000
  perceptual_opt: {vgg_type: vgg16}
