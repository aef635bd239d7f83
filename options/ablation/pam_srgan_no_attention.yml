# The second stage of SRGAN without the attention.
base: ../train_pam_srgan_x4.yml
name: pam_srgan_no_attention

network_g:
  attention: false

path:
  pretrain_network_g: experiments/pam_srgan_no_attention_pretrain/models/net_g_latest.pth
