# The bundled model's second phase: SupGAN at a size for two CPU cores, one process on each. Step 6,000 is shipped.
# torchrun --nproc_per_node=2 --no-python basicsr train -opt options/small/train_small_x4.yml
base: ../train_supgan_x4.yml
name: train_small_x4

mild_prob: 0.45
gt_usm: false
l1_gt_usm: false
percep_gt_usm: false

datasets:
  train:
    name: photos
    dataroot_gt: datasets/photos
    gt_size: 128
    use_rot: true
    batch_size_per_gpu: 2
    num_worker_per_gpu: 0
    cache_mb: 400
  val:  # Kodak 1 to 8, from `supgan prepare KODAK_1_TO_8 datasets/kodak_val --pairs`
    name: pairs
    type: ImageFolderDataset
    dataroot_gt: datasets/kodak_val/gt
    dataroot_lq: datasets/kodak_val/lq

network_g:
  num_block: 2
  upsampler: light

network_d:
  num_feat: 32

path:
  pretrain_network_g: experiments/pretrain_small_x4/models/net_g_latest.pth

train:
  total_iter: 11000
  optim_g: {lr: 2.5e-4}
  optim_d: {lr: 2.0e-4}
  warmup_iter: 100
  scheduler: {type: CosineAnnealingRestartLR, periods: [11000], eta_min: 1.0e-5}
  perceptual_opt: ~
  lpips_opt: {loss_weight: 10}
  gan_opt: {loss_weight: 0.3}
  grid_opt: {loss_weight: 40}

val:
  val_freq: 1000

logger:
  save_checkpoint_freq: 1000
