# The default model's last phase: no flips, so that it learns letters the way they stand.
base: crisp_small_x4.yml
name: upright_small_x4
manual_seed: 13

datasets:
  train: {use_hflip: false, use_rot: false, cache_mb: 2400}

path:
  pretrain_network_g: experiments/crisp_small_x4/models/net_g_latest.pth

train:
  total_iter: 5600
  scheduler: {periods: [5600]}
