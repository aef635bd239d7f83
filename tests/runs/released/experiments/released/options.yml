# basicsr train -opt released.yml
name: released
model_type: BHFTMModel
num_gpu: 0
manual_seed: 3
datasets:
  train:
    type: FourPatchDataset
    name: train
    io_backend: null
    scale: 4
    phase: train
    batch_size_per_gpu: 2
    num_worker_per_gpu: 0
    use_shuffle: true
    dataset_enlarge_ratio: 1
    prefetch_mode: null
    num_prefetch_queue: 1
    pin_memory: false
    persistent_workers: false
    blur_kernel_size: 21
    kernel_list: [iso, aniso, generalized_iso, generalized_aniso, plateau_iso, plateau_aniso]
    kernel_prob: [0.45, 0.25, 0.12, 0.03, 0.12, 0.03]
    sinc_prob: 0.1
    blur_sigma: [0.2, 3.0]
    betag_range: [0.5, 4.0]
    betap_range: [1.0, 2.0]
    blur_kernel_size2: 21
    kernel_list2: [iso, aniso, generalized_iso, generalized_aniso, plateau_iso, plateau_aniso]
    kernel_prob2: [0.45, 0.25, 0.12, 0.03, 0.12, 0.03]
    sinc_prob2: 0.1
    blur_sigma2: [0.2, 1.5]
    betag_range2: [0.5, 4.0]
    betap_range2: [1.0, 2.0]
    final_sinc_prob: 0.8
    dataroot_gt: [photos.lmdb]
    dataroot_lq: null
    filename_tmpl: '{}'
    meta_info: null
    gt_size: 32
    crop_size: null
    use_hflip: true
    use_rot: false
    canny_thresholds: [100.0, 200.0]
    canny_blur: 0.0
    cache_mb: 0
  val: {type: ImageFolderDataset, name: val, io_backend: null, scale: 4, phase: val,
    dataroot_lq: null, dataroot_gt: val}
network_g: {type: SRVGGNetCompact, num_feat: 4, num_conv: 1, upscale: 4}
path: {pretrain_network_g: null, param_key_g: null, strict_load_g: true, pretrain_network_d: null,
  param_key_d: null, strict_load_d: true, resume_state: null}
train:
  total_iter: 4
  optim_g:
    type: Adam
    lr: 0.001
    betas: [0.9, 0.999]
    weight_decay: 0.0
  scheduler:
    type: MultiStepLR
    milestones: []
    gamma: 0.1
    restarts: [0]
    periods: []
    restart_weights: [1.0]
    eta_min: 0.0
  warmup_iter: -1
  ema_decay: 0.999
  accumulate: 1
  precision: auto
  compile: auto
  cuda_graph: true
  optim_d:
    type: Adam
    lr: 0.0001
    betas: [0.9, 0.999]
    weight_decay: 0.0
  pixel_opt: {type: L1Loss, loss_weight: 1.0, reduction: mean}
  bhftm_opt: {threshold: 0.2, gain: 10.0, floor: null}
  perceptual_opt: null
  lpips_opt: null
  gan_opt: {type: GANLoss, gan_type: vanilla, relativistic: true, loss_weight: 0.1,
    real_label_val: 1.0, fake_label_val: 0.0}
  feature_matching_opt: {loss_weight: 1.0}
  grid_opt: {loss_weight: 1.0}
  net_d_iters: 1
  net_d_init_iters: 0
val:
  val_freq: 4
  save_img: false
  suffix: null
  metrics:
    psnr: {type: calculate_psnr}
  pbar: false
logger: {print_freq: 1, save_checkpoint_freq: 4, keep_checkpoints: null, use_tb_logger: false,
  wandb: null}
dist_params: {backend: null, port: 29500}
find_unused_parameters: false
scale: 4
degradation: realesrgan
four_patch: true
gt_usm: null
resize_prob: [0.2, 0.7, 0.1]
resize_range: [0.15, 1.5]
gaussian_noise_prob: 0.5
noise_range: [1.0, 30.0]
poisson_scale_range: [0.05, 3.0]
gray_noise_prob: 0.4
jpeg_range: [30.0, 95.0]
second_blur_prob: 0.8
resize_prob2: [0.3, 0.4, 0.3]
resize_range2: [0.3, 1.2]
gaussian_noise_prob2: 0.5
noise_range2: [1.0, 25.0]
poisson_scale_range2: [0.05, 2.5]
gray_noise_prob2: 0.4
jpeg_range2: [30.0, 95.0]
mild_prob: 0.0
high_order_degradation: true
queue_size: 4
l1_gt_usm: true
percep_gt_usm: false
gan_gt_usm: false
network_d: {type: UNetDiscriminatorSN, num_in_ch: 3, num_feat: 1}
