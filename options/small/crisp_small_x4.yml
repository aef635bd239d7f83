# The default model's thirteenth phase: the eleventh's losses, with more weight on SSIM and ResNet.
base: final_small_x4.yml
name: crisp_small_x4
manual_seed: 12

datasets:
  train: {cache_mb: 2200}

path:
  pretrain_network_g: experiments/mixed_small_x4/models/net_g_latest.pth

train:
  total_iter: 6250  # the last phase takes over
  ema_decay: 0.998
  optim_g: {lr: 3.0e-4}
  scheduler: {periods: [6300]}
  lpips_opt: {loss_weight: 9}
  resnet_opt: {loss_weight: 1.8}
  ssim_opt: {loss_weight: 1.1}
