# BSRGAN's released recipe: shuffled degradations, no sharpening, and a least-squares GAN loss at weight 1.
base: realesrgan_origin.yml
name: bsrgan_origin

degradation: bsrgan
l1_gt_usm: false
percep_gt_usm: false

path:
  pretrain_network_g: experiments/pretrained_models/BSRNet.pth

train:
  optim_g: {lr: 5.0e-5, betas: [0.9, 0.999]}
  optim_d: {lr: 5.0e-5, betas: [0.9, 0.999]}
  gan_opt: {gan_type: lsgan, loss_weight: 1.0}
