# The default model's eleventh phase: a little SSIM is given up for LPIPS, with the grid held down harder.
base: refine_small_x4.yml
name: final_small_x4
manual_seed: 10

everyday: {noise_prob: 0.8, strong_noise_prob: 0.6}

path:
  pretrain_network_g: experiments/refine_small_x4/models/net_g_latest.pth

train:
  total_iter: 800
  ema_decay: 0.995
  optim_g: {lr: 1.5e-4}
  scheduler: {periods: [800]}
  lpips_opt: {loss_weight: 10}
  ssim_opt: {loss_weight: 0.7}
  grid_opt: {loss_weight: 18}
  local_grid_opt: {loss_weight: 45}
  tone_opt: {loss_weight: 45000}
