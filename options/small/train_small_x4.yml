# The default model's second phase: larger batches, more damaged inputs, and more weight on SSIM.
base: pretrain_small_x4.yml
name: train_small_x4
manual_seed: 1

everyday: {blur_prob: 0.55, noise_prob: 0.7}

datasets:
  train: {gt_size: 144, crop_size: 160, batch_size_per_gpu: 8}  # 36 px of input are six Winograd patches

path:
  pretrain_network_g: experiments/pretrain_small_x4/models/net_g_latest.pth

train:
  total_iter: 9000
  optim_g: {lr: 7.0e-4}
  scheduler: {periods: [9000], eta_min: 1.5e-4}
  ssim_opt: {loss_weight: 0.4}
