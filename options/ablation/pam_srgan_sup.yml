# PAM-SRGAN's second stage with SupGAN's two additions: four-patch resizing and BHFTM.
# For noisy or compressed photos, also set degradation: realesrgan and queue_size: 180.
base: ../train_pam_srgan_x4.yml
name: pam_srgan_sup

four_patch: true

train:
  bhftm_opt:
    threshold: 0.2
    gain: 10
