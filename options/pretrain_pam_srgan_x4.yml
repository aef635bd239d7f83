# PAM-SRGAN's first stage: the generator alone, on the content loss (Eq. 6).
base: train_pam_srgan_x4.yml
name: pretrain_pam_srgan_x4

network_d: ~

path:
  pretrain_network_g: ~

train:
  total_iter: 1000000
  scheduler: {milestones: []}
  perceptual_opt: ~
  gan_opt: ~
  feature_matching_opt: ~

val:
  metrics:  # PSNR picks the best checkpoint
    lpips: ~
