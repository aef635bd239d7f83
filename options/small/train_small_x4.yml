# The default model's second phase: BHFTM, and LPIPS for texture.
base: pretrain_small_x4.yml
name: train_small_x4
manual_seed: 1

datasets:
  train: {batch_size_per_gpu: 2}

path:
  pretrain_network_g: experiments/pretrain_small_x4/models/net_g_latest.pth

train:
  total_iter: 1000  # the third phase takes over
  ema_decay: 0.998
  optim_g: {lr: 3.0e-4}
  warmup_iter: 30
  scheduler: {periods: [3200], eta_min: 5.0e-5}
  pixel_opt: {loss_weight: 0.125}  # BHFTM's α averages about 8
  bhftm_opt: {}
  lpips_opt: {loss_weight: 0.6}
  grid_opt: {loss_weight: 2.4}

logger:
  print_freq: 100
  save_checkpoint_freq: 200
