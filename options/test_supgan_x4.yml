# Table 1: NIQE of the six test sets, enlarged ×4 from their full size. Sets that are missing are named and left out.
name: test_supgan_x4
model_type: BHFTMModel
scale: 4
num_gpu: auto

datasets:
  test_1: {name: OST300, type: ImageFolderDataset, dataroot_lq: datasets/OST300}
  test_2: {name: RealWorld38, type: ImageFolderDataset, dataroot_lq: datasets/RealWorld38}
  test_3: {name: BSDS100, type: ImageFolderDataset, dataroot_lq: datasets/BSDS100}
  test_4: {name: BSDS200, type: ImageFolderDataset, dataroot_lq: datasets/BSDS200}
  test_5: {name: Urban100, type: ImageFolderDataset, dataroot_lq: datasets/Urban100}
  test_6: {name: 2020track1, type: ImageFolderDataset, dataroot_lq: datasets/2020track1}

path:
  # Any checkpoint that `supgan upscale` takes. Its EMA weights are used.
  pretrain_network_g: experiments/train_supgan_x4/models/net_g_latest.pth

val:
  save_img: true
  metrics:
    niqe: {type: calculate_niqe, crop_border: 0}
