# Real-ESRGAN+ as published: RRDBNet, a plain GAN loss, and 400,000 steps from Real-ESRNet.
base: supgan_origin.yml
name: realesrgan_origin

network_g:
  type: RRDBNet
  num_in_ch: 3
  num_out_ch: 3
  num_feat: 64
  num_block: 23
  num_grow_ch: 32

path:
  pretrain_network_g: experiments/pretrained_models/RealESRNet_x4plus.pth

train:
  total_iter: 400000
  gan_opt: {relativistic: false}
