# The bundled model's last phase, at the paper's γ. The higher γ before it starts texture, but also draws scratches.
base: train_small_x4.yml
name: finetune_small_x4
manual_seed: 1

path:
  pretrain_network_g: experiments/train_small_x4/models/net_g_10000.pth
  pretrain_network_d: experiments/train_small_x4/models/net_d_10000.pth

train:
  total_iter: 3000
  optim_g: {lr: 1.2e-4}
  optim_d: {lr: 1.0e-4}
  scheduler: {periods: [3000]}
  gan_opt: {loss_weight: 0.1}
