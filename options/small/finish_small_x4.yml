# The default model's fourth phase: LPIPS takes the lead, since worn inputs otherwise stay blurred.
base: sharpen_small_x4.yml
name: finish_small_x4
manual_seed: 3

everyday: {blur_prob: 0.7, noise_prob: 0.75}

path:
  pretrain_network_g: experiments/sharpen_small_x4/models/net_g_latest.pth

train:
  total_iter: 1900
  ema_decay: 0.997
  scheduler: {periods: [1900], eta_min: 4.0e-5}
  ssim_opt: {loss_weight: 0.3}
  lpips_opt: {loss_weight: 3.5, jitter: 0}
  resnet_opt: {loss_weight: 0.8}
  grid_opt: {loss_weight: 5}
  local_grid_opt: {loss_weight: 12}
