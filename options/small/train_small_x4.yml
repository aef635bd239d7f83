# The bundled model's second phase: all of SupGAN, at a size that two CPU cores train in half an hour.
base: ../train_supgan_x4.yml
name: train_small_x4

datasets:
  train:
    name: photos
    dataroot_gt: datasets/photos
    gt_size: 96
    use_rot: true
    batch_size_per_gpu: 4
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
  total_iter: 5000
  optim_g: {lr: 5.0e-5}
  optim_d: {lr: 2.0e-4}
  scheduler: {type: MultiStepLR, milestones: [4000], gamma: 0.5}
  perceptual_opt: {vgg_type: vgg16}
  gan_opt: {loss_weight: 0.2}  # the paper's 0.1 on each of the two relativistic terms
  grid_opt: {loss_weight: 200}

val:
  val_freq: 1000

logger:
  save_checkpoint_freq: 1000
