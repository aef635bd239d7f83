# The bundled model's first phase, from random weights.
base: train_small_x4.yml
name: pretrain_small_x4

network_d: ~

datasets:
  train: {batch_size_per_gpu: 24}

path:
  pretrain_network_g: ~

train:
  total_iter: 20000
  optim_g: {lr: 6.0e-4}
  warmup_iter: 200
  scheduler: {type: CosineAnnealingRestartLR, periods: [20000], eta_min: 2.0e-5}
  bhftm_opt: ~
  perceptual_opt: ~
  gan_opt: ~
