# The default model's last phase: more LPIPS, with the grid that it draws held down, and more worn inputs.
base: train_small_x4.yml
name: finish_small_x4
manual_seed: 2

everyday: {blur_prob: 0.6, noise_prob: 0.7}

path:
  pretrain_network_g: experiments/train_small_x4/models/net_g_latest.pth

train:
  total_iter: 3600
  optim_g: {lr: 4.0e-4}
  scheduler: {periods: [3600], eta_min: 4.0e-5}
  lpips_opt: {loss_weight: 1.5}
  grid_opt: {loss_weight: 3}
  local_grid_opt: {type: LocalGridLoss, loss_weight: 6}
