# The default model's first phase, from random weights. docs/model-card.md says how its data is made.
name: pretrain_small_x4
model_type: BHFTMModel
scale: 4
num_gpu: auto
manual_seed: 0

degradation: everyday
everyday: {clean_prob: 0.15}
four_patch: true
queue_size: 0  # each sample has draws of its own, so batches need no mixing

datasets:
  train:
    name: default_model
    type: FourPatchDataset
    dataroot_gt: datasets/default_model
    gt_size: 128
    crop_size: 144
    use_rot: true
    batch_size_per_gpu: 4
    num_worker_per_gpu: 0
    cache_mb: 800

network_g:
  type: MFEBGenerator
  trunk: plain
  num_block: 10
  upsampler: light

train:
  total_iter: 10000  # the second phase takes over at this rate
  ema_decay: 0.999
  optim_g: {type: Muon, lr: 6.0e-4, weight_decay: 0.01}
  warmup_iter: 100
  scheduler: {type: CosineAnnealingRestartLR, periods: [19000], eta_min: 1.0e-4}
  pixel_opt: {type: L1Loss}
  ssim_opt: {type: SSIMLoss, loss_weight: 0.2}

logger:
  print_freq: 500
  save_checkpoint_freq: 1000
