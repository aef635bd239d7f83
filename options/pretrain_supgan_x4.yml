# SupGAN's first phase (§4.1): the generator alone, on the L1 loss.
base: train_supgan_x4.yml
name: pretrain_supgan_x4

network_d: ~

path:
  pretrain_network_g: ~

train:
  total_iter: 400000
  optim_g: {lr: 2.0e-4}
  bhftm_opt: ~
  perceptual_opt: ~
  gan_opt: ~

val:
  metrics:  # PSNR picks the best checkpoint
    lpips: ~
    niqe: ~
