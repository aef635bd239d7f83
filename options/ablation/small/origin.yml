# The second phase for the network of l1.yml, with Real-ESRGAN's losses: α = 1, and ordinary resizing.
base: ../supgan_origin.yml
name: small_origin

datasets:
  train:
    name: photos
    dataroot_gt: datasets/photos
    gt_size: 160
    use_rot: true

network_g: {trunk: plain, num_feat: 32, num_block: 4, upsampler: light}
network_d: {num_feat: 32}

path:
  pretrain_network_g: experiments/small_l1_seed0/models/net_g_latest.pth

train:
  total_iter: 3000
  optim_g: {lr: 2.0e-4}
  optim_d: {lr: 2.0e-4}
  perceptual_opt: {vgg_type: vgg16}
  gan_opt: {relativistic: false}

logger:
  save_checkpoint_freq: 500
