# The default model's tenth phase: the eighth's losses again, in two processes.
base: detail_small_x4.yml
name: refine_small_x4
manual_seed: 9

datasets:
  train: {batch_size_per_gpu: 3, cache_mb: 1400}

path:
  pretrain_network_g: experiments/steady_small_x4/models/net_g_latest.pth

train:
  total_iter: 2400
  scheduler: {periods: [2400]}
