# The default model's seventh phase: ResNet sees reduced pictures, which sharpens shapes and draws no mottle.
base: long_small_x4.yml
name: shapes_small_x4
manual_seed: 6

datasets:
  train: {cache_mb: 1200}

path:
  pretrain_network_g: experiments/polish_small_x4/models/net_g_latest.pth

train:
  total_iter: 8750  # the eighth phase takes over
  optim_g: {lr: 7.0e-4}
  scheduler: {periods: [14000], eta_min: 2.0e-4}
  ssim_opt: {loss_weight: 0.6}
  resnet_opt: {layer_weights: [0, 1, 2, 2.5], zoom: 0.57}
