# SupGAN on your own photos, starting from exactly Real-ESRGAN's output. It needs no first phase.
base: train_supgan_x4.yml
name: finetune_supgan_x4

datasets:
  train:
    name: mine
    dataroot_gt: datasets/mine

path:
  pretrain_network_g: experiments/pretrained_models/RealESRGAN_x4plus.pth

train:
  total_iter: 20000
  net_d_init_iters: 500  # an untrained discriminator would only mislead a trained generator

logger:
  save_checkpoint_freq: 1000
