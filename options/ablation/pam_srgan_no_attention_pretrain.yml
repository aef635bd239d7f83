# The first stage of SRGAN without the attention.
base: ../pretrain_pam_srgan_x4.yml
name: pam_srgan_no_attention_pretrain

network_g:
  attention: false
