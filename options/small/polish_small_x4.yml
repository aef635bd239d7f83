# The default model's sixth phase: LPIPS again, and flat tones held up to the border.
base: finish_small_x4.yml
name: polish_small_x4
manual_seed: 5

everyday: {blur_prob: 0.65, noise_prob: 0.6}

path:
  pretrain_network_g: experiments/long_small_x4/models/net_g_latest.pth

train:
  total_iter: 3000
  optim_g: {lr: 3.0e-4}
  scheduler: {periods: [3000], eta_min: 1.0e-5}
  lpips_opt: {loss_weight: 4.5}
  resnet_opt: {loss_weight: 1.5}
  ssim_opt: {loss_weight: 0.7}
  grid_opt: {loss_weight: 6}
  local_grid_opt: {loss_weight: 15}
  tone_opt: {type: MSELoss, loss_weight: 30000}
