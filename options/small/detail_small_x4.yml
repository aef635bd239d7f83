# The default model's eighth phase: the sixth's losses with the seventh's ResNet, and more noise.
base: polish_small_x4.yml
name: detail_small_x4
manual_seed: 7

everyday: {blur_prob: 0.55, noise_prob: 0.75, strong_noise_prob: 0.5}

path:
  pretrain_network_g: experiments/shapes_small_x4/models/net_g_latest.pth

train:
  optim_g: {lr: 4.0e-4}
  lpips_opt: {loss_weight: 6}
  resnet_opt: {layer_weights: [0, 1, 2, 2.5], zoom: 0.57}
  ssim_opt: {loss_weight: 0.8}
  grid_opt: {loss_weight: 8}
  local_grid_opt: {loss_weight: 22}
