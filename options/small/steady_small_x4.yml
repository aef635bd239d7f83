# The default model's ninth phase: the seventh's losses, in two processes and so on twice the batch.
base: shapes_small_x4.yml
name: steady_small_x4
manual_seed: 8

everyday: {blur_prob: 0.55, noise_prob: 0.75, strong_noise_prob: 0.5}

datasets:
  train: {cache_mb: 1400}

path:
  pretrain_network_g: experiments/detail_small_x4/models/net_g_latest.pth

train:
  total_iter: 9000  # the tenth phase takes over
  optim_g: {lr: 8.0e-4}
  scheduler: {periods: [20000], eta_min: 1.0e-4}
  ssim_opt: {loss_weight: 0.8}

logger: {print_freq: 250, save_checkpoint_freq: 1000}
