# Fine-tunes the bundled model on the bundled photos, with no download: four-patch, BHFTM and a discriminator.
name: quickstart
model_type: BHFTMModel
scale: 4
num_gpu: auto
manual_seed: 0

degradation: everyday
four_patch: true
queue_size: 0
l1_gt_usm: true  # without a perceptual loss, plain targets would soften the model

datasets:
  train:
    name: samples
    type: FourPatchDataset
    dataroot_gt: bundled:samples/photos  # or a folder of your own
    gt_size: 96
    crop_size: 112
    batch_size_per_gpu: 4
    num_worker_per_gpu: 0
    cache_mb: 64

network_g: ~  # taken from the starting file

network_d:
  type: UNetDiscriminatorSN
  num_in_ch: 3
  num_feat: 16

path:
  pretrain_network_g: bundled:weights/supgan_small_x4.safetensors

train:
  total_iter: 100
  ema_decay: 0.999
  optim_g: {type: Adam, lr: 2.0e-6, betas: [0.9, 0.99]}
  optim_d: {type: Adam, lr: 2.0e-4, betas: [0.9, 0.99]}
  pixel_opt: {type: L1Loss, loss_weight: 1.0}
  bhftm_opt: {threshold: 0.2, gain: 10}
  ssim_opt: {type: SSIMLoss, loss_weight: 1.6}
  gan_opt: {type: GANLoss, gan_type: vanilla, relativistic: true, loss_weight: 0.1}

logger:
  print_freq: 10
  save_checkpoint_freq: 50
  use_tb_logger: true
