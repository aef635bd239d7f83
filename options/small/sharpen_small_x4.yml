# The default model's third phase: BHFTM and two perceptual losses, with the grid that they draw held down.
base: train_small_x4.yml
name: sharpen_small_x4
manual_seed: 2

everyday: {blur_prob: 0.6}

datasets:
  train: {batch_size_per_gpu: 4}

path:
  pretrain_network_g: experiments/train_small_x4/models/net_g_latest.pth

train:
  total_iter: 2250  # the fourth phase takes over
  ema_decay: 0.998
  optim_g: {lr: 4.0e-4}
  warmup_iter: 30
  scheduler: {periods: [4500], eta_min: 2.0e-5}
  pixel_opt: {loss_weight: 0.2}  # BHFTM's α averages about 8
  bhftm_opt: {}
  lpips_opt: {loss_weight: 1.5, jitter: 3}
  resnet_opt: {type: ResNetLoss, loss_weight: 0.7}
  grid_opt: {loss_weight: 3}
  local_grid_opt: {type: LocalGridLoss, loss_weight: 6}

logger:
  print_freq: 100
  save_checkpoint_freq: 250
