# PAM-SRGAN's scores (§6) on CelebA's test partition, or on any folder of crops.
name: test_pam_srgan_x4
model_type: BHFTMModel
scale: 4
num_gpu: auto

datasets:
  test: {name: faces, type: FaceDataset, dataroot_gt: datasets/celeba, gt_size: 128}

path:
  # With or without attention: the checkpoint names its network. Its EMA weights are used.
  pretrain_network_g: experiments/train_pam_srgan_x4/models/net_g_latest.pth

val:
  save_img: true
  metrics:
    psnr: {type: calculate_psnr, crop_border: 4}
    ssim: {type: calculate_ssim, crop_border: 4}
    lpips: {type: calculate_lpips}
    fid: {type: calculate_fid}
    ppl: {type: calculate_ppl}
