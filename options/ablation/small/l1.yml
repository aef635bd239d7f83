# The first phase at a size for one CPU core: the paper's degradation and L1 loss, from random weights.
base: ../../pretrain_supgan_x4.yml
name: small_l1

four_patch: false
queue_size: 32

datasets:
  train:
    name: photos
    dataroot_gt: datasets/photos
    gt_size: 96
    use_rot: true
    batch_size_per_gpu: 4
    num_worker_per_gpu: 0
    cache_mb: 600

network_g: {trunk: plain, num_feat: 32, num_block: 4, upsampler: light}

train:
  total_iter: 1200
  optim_g: {type: Muon, lr: 1.0e-3}
  warmup_iter: 30
  scheduler: {type: CosineAnnealingRestartLR, periods: [1200], eta_min: 1.0e-4}

logger:
  print_freq: 100
  save_checkpoint_freq: 400
