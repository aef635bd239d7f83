# Fine-tunes any checkpoint that spandrel loads, as the network that it is. The result loads wherever the original did.
# basicsr train -opt options/finetune_checkpoint.yml --force_yml path:pretrain_network_g=FILE datasets:train:dataroot_gt=PHOTOS
name: finetune_checkpoint
model_type: BHFTMModel
scale: 4  # the checkpoint's
num_gpu: auto
manual_seed: 0

degradation: everyday  # or realesrgan, for badly damaged inputs
four_patch: true
queue_size: 0

datasets:
  train:
    name: mine
    type: FourPatchDataset
    dataroot_gt: datasets/mine
    gt_size: 192
    crop_size: 192
    batch_size_per_gpu: 4
    num_worker_per_gpu: 4

network_g: ~  # taken from the file

path:
  pretrain_network_g: realesr-general  # a file, or a name that `supgan models` lists

train:
  total_iter: 2000
  ema_decay: 0.999
  optim_g: {type: Adam, lr: 5.0e-5, betas: [0.9, 0.99]}
  warmup_iter: 50
  pixel_opt: {type: L1Loss}
  bhftm_opt: {}
  ssim_opt: {type: MSSSIMLoss, loss_weight: 4}
  # For sharper texture, at several times the cost of a step and with one download:
  # lpips_opt: {loss_weight: 3}
  # grid_opt: {loss_weight: 10}

logger:
  print_freq: 50
  save_checkpoint_freq: 500
