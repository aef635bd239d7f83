# The bundled model's first phase, from random weights. It is sized for a few minutes on a GPU.
base: train_small_x4.yml
name: pretrain_small_x4

mild_prob: 0
gt_usm: true
l1_gt_usm: true

network_d: ~

datasets:
  train: {gt_size: 160, batch_size_per_gpu: 24, num_worker_per_gpu: 7}

path:
  pretrain_network_g: ~

train:
  total_iter: 20000
  optim_g: {lr: 6.0e-4}
  warmup_iter: 200
  scheduler: {periods: [20000], eta_min: 2.0e-5}
  bhftm_opt: ~
  lpips_opt: ~
  gan_opt: ~
  grid_opt: ~

val:
  val_freq: 2000
  metrics: {niqe: ~}

logger:
  save_checkpoint_freq: 2000
