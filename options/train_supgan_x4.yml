# SupGAN's second phase (§4.1): L1 + perceptual + relativistic GAN losses, with BHFTM and four-patch degradation.
# The paper ran it on two GPUs: torchrun --nproc_per_node=2 --no-python basicsr train -opt options/train_supgan_x4.yml
name: train_supgan_x4
model_type: BHFTMModel
scale: 4
num_gpu: auto
manual_seed: 0

# Real-ESRGAN's degradation chain. Keys that end in 2 belong to its second order.
degradation: realesrgan
four_patch: true
resize_prob: [0.2, 0.7, 0.1]  # up, down, keep
resize_range: [0.15, 1.5]
gaussian_noise_prob: 0.5
noise_range: [1, 30]
poisson_scale_range: [0.05, 3]
gray_noise_prob: 0.4
jpeg_range: [30, 95]
second_blur_prob: 0.8
resize_prob2: [0.3, 0.4, 0.3]
resize_range2: [0.3, 1.2]
gaussian_noise_prob2: 0.5
noise_range2: [1, 25]
poisson_scale_range2: [0.05, 2.5]
gray_noise_prob2: 0.4
jpeg_range2: [30, 95]
queue_size: 180

# Which losses compare with the sharpened ground truth.
l1_gt_usm: true
percep_gt_usm: true
gan_gt_usm: false

datasets:
  train:
    name: DF2K+OST
    type: FourPatchDataset
    dataroot_gt: datasets/DF2K_OST  # a folder, an LMDB, or a list of them
    meta_info: ~
    gt_size: 256  # cut from a degraded crop of 400
    use_hflip: true
    use_rot: false
    batch_size_per_gpu: 12
    num_worker_per_gpu: 6

    blur_kernel_size: 21
    kernel_list: [iso, aniso, generalized_iso, generalized_aniso, plateau_iso, plateau_aniso]
    kernel_prob: [0.45, 0.25, 0.12, 0.03, 0.12, 0.03]
    sinc_prob: 0.1
    blur_sigma: [0.2, 3]
    betag_range: [0.5, 4]
    betap_range: [1, 2]
    blur_kernel_size2: 21
    kernel_list2: [iso, aniso, generalized_iso, generalized_aniso, plateau_iso, plateau_aniso]
    kernel_prob2: [0.45, 0.25, 0.12, 0.03, 0.12, 0.03]
    sinc_prob2: 0.1
    blur_sigma2: [0.2, 1.5]
    betag_range2: [0.5, 4]
    betap_range2: [1, 2]
    final_sinc_prob: 0.8

  # To validate, make pairs with `supgan prepare PHOTOS datasets/val --pairs` and remove these comment signs.
  # val:
  #   type: ImageFolderDataset
  #   dataroot_gt: datasets/val/gt
  #   dataroot_lq: datasets/val/lq

network_g:
  type: MFEBGenerator
  num_in_ch: 3
  num_out_ch: 3
  num_feat: 64
  num_block: 23
  num_grow_ch: 32

network_d:
  type: UNetDiscriminatorSN
  num_in_ch: 3
  num_feat: 64
  skip_connection: true

path:
  # The first phase's result. An ESRGAN, Real-ESRGAN or BSRGAN checkpoint will do instead.
  pretrain_network_g: experiments/pretrain_supgan_x4/models/net_g_latest.pth

train:
  total_iter: 280000
  ema_decay: 0.999
  optim_g: {type: Adam, lr: 1.0e-4, betas: [0.9, 0.99]}
  optim_d: {type: Adam, lr: 1.0e-4, betas: [0.9, 0.99]}

  pixel_opt:
    type: L1Loss
    loss_weight: 1.0
  bhftm_opt:  # Eq. 3; set the block to ~ for α = 1
    threshold: 0.2
    gain: 10
  perceptual_opt:
    type: PerceptualLoss
    vgg_type: vgg19
    layer_weights: {conv1_2: 0.1, conv2_2: 0.1, conv3_4: 1, conv4_4: 1, conv5_4: 1}
    perceptual_weight: 1.0
    criterion: l1
  gan_opt:
    type: GANLoss
    gan_type: vanilla
    relativistic: true
    loss_weight: 0.1

val:
  val_freq: 5000
  save_img: false
  metrics:  # the first one picks net_g_best.pth
    lpips: {type: calculate_lpips}
    psnr: {type: calculate_psnr, crop_border: 4}
    ssim: {type: calculate_ssim, crop_border: 4}
    niqe: {type: calculate_niqe, crop_border: 0}

logger:
  print_freq: 100
  save_checkpoint_freq: 5000
  use_tb_logger: true
