# The bundled model's last phase, on milder degradations. After Real-ESRGAN's alone, so small a network takes fine
# detail for noise and erases it.
base: train_small_x4.yml
name: finetune_small_x4

resize_prob: [0.2, 0.4, 0.4]
resize_range: [0.4, 1.5]
noise_range: [0, 12]
poisson_scale_range: [0, 1]
jpeg_range: [60, 95]
second_blur_prob: 0.3
resize_prob2: [0.3, 0.2, 0.5]
resize_range2: [0.7, 1.2]
noise_range2: [0, 8]
poisson_scale_range2: [0, 0.6]
jpeg_range2: [60, 100]

datasets:
  train: {blur_sigma: [0.2, 2], blur_sigma2: [0.2, 1], final_sinc_prob: 0.3}

path:
  pretrain_network_g: experiments/train_small_x4/models/net_g_4000.pth
  pretrain_network_d: experiments/train_small_x4/models/net_d_4000.pth

train:
  total_iter: 1300
  optim_g: {lr: 1.0e-4}
  scheduler: {milestones: [900]}
