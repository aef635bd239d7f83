# The default model's fifth phase. Without LPIPS, a crop takes under a third of the time.
base: finish_small_x4.yml
name: long_small_x4
manual_seed: 4

datasets:
  train: {batch_size_per_gpu: 8}

path:
  pretrain_network_g: experiments/finish_small_x4/models/net_g_latest.pth

train:
  total_iter: 9000
  ema_decay: 0.998
  optim_g: {lr: 6.0e-4}
  scheduler: {periods: [9000], eta_min: 2.0e-4}
  pixel_opt: {loss_weight: 0.1}
  ssim_opt: {loss_weight: 0.4}
  lpips_opt: ~
  resnet_opt: {loss_weight: 1}
  grid_opt: ~
  local_grid_opt: {loss_weight: 4}
