# The second phase for the network of l1.yml, at a size for one CPU core: α = 1, and ordinary resizing.
base: ../supgan_origin.yml
name: small_origin

queue_size: 32

datasets:
  train:
    name: photos
    dataroot_gt: datasets/photos
    gt_size: 64
    use_rot: true
    batch_size_per_gpu: 4
    num_worker_per_gpu: 0
    cache_mb: 600

network_g: {trunk: plain, num_feat: 32, num_block: 4, upsampler: light}
network_d: {num_feat: 16}

path:
  pretrain_network_g: experiments/small_l1_seed0/models/net_g_latest.pth

train:
  total_iter: 400
  ema_decay: 0.99
  optim_g: {type: Muon, lr: 5.0e-4}
  optim_d: {lr: 5.0e-4}
  perceptual_opt: {vgg_type: vgg16}

logger:
  save_checkpoint_freq: 400
