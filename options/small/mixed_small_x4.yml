# The default model's twelfth phase: the ninth's losses, on new tiles of the photos.
base: steady_small_x4.yml
name: mixed_small_x4
manual_seed: 11

datasets:
  train: {cache_mb: 2200}

path:
  pretrain_network_g: experiments/final_small_x4/models/net_g_latest.pth

train:
  total_iter: 5000
  optim_g: {lr: 5.0e-4}
  scheduler: {periods: [5000], eta_min: 1.5e-4}
