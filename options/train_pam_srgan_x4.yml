# PAM-SRGAN's second stage: content, perceptual and adversarial losses (Eq. 9), and feature matching (§6).
# The paper's table of settings is missing from its text, so these are SRGAN's (Ledig et al. 2017).
name: train_pam_srgan_x4
model_type: BHFTMModel
scale: 4
num_gpu: auto
manual_seed: 0

degradation: bicubic
four_patch: false
queue_size: 0

datasets:
  # CelebA's own folder serves both sets: its partition file splits it. With crops of your own, name two folders.
  train:
    name: faces
    type: FaceDataset
    dataroot_gt: datasets/celeba
    gt_size: 128
    use_hflip: true
    batch_size_per_gpu: 16
    num_worker_per_gpu: 6
  val:
    name: faces_val
    type: FaceDataset
    dataroot_gt: datasets/celeba
    gt_size: 128
    limit: 200

network_g:
  type: PAMSRGANGenerator
  num_feat: 64
  num_block: 16
  attention: true

network_d:
  type: SRGANDiscriminator
  num_feat: 64
  input_size: 128

path:
  pretrain_network_g: experiments/pretrain_pam_srgan_x4/models/net_g_latest.pth

train:
  total_iter: 200000
  ema_decay: 0.999
  optim_g: {type: Adam, lr: 1.0e-4, betas: [0.9, 0.999]}
  optim_d: {type: Adam, lr: 1.0e-4, betas: [0.9, 0.999]}
  scheduler: {type: MultiStepLR, milestones: [100000], gamma: 0.1}

  pixel_opt:  # Eq. 6
    type: MSELoss
    loss_weight: 1.0
  perceptual_opt:  # Eq. 7
    type: PerceptualLoss
    vgg_type: vgg19
    layer_weights: {relu5_4: 1}
    perceptual_weight: 6.0e-3
    criterion: l2
  gan_opt:  # Eq. 8 and 11
    type: GANLoss
    gan_type: vanilla
    loss_weight: 1.0e-3
  feature_matching_opt:
    loss_weight: 1.0e-2

val:
  val_freq: 5000
  save_img: false
  metrics:  # the first one picks net_g_best.pth
    lpips: {type: calculate_lpips}
    psnr: {type: calculate_psnr, crop_border: 4}
    ssim: {type: calculate_ssim, crop_border: 4}

logger:
  print_freq: 100
  save_checkpoint_freq: 5000
  use_tb_logger: true
