base: origin.yml
name: small_plain_stem

network_g: {stem: plain}

path:
  pretrain_network_g: experiments/small_l1_plain_stem_seed0/models/net_g_latest.pth
