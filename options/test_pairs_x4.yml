# Fidelity on degraded pairs, made by `supgan prepare PHOTOS datasets/pairs --pairs`.
name: test_pairs_x4
model_type: BHFTMModel
scale: 4
num_gpu: auto

datasets:
  test: {name: pairs, type: ImageFolderDataset, dataroot_gt: datasets/pairs/gt, dataroot_lq: datasets/pairs/lq}

path:
  pretrain_network_g: experiments/train_supgan_x4/models/net_g_latest.pth

val:
  save_img: true
  metrics:
    psnr: {type: calculate_psnr, crop_border: 4}
    ssim: {type: calculate_ssim, crop_border: 4}
    lpips: {type: calculate_lpips}
