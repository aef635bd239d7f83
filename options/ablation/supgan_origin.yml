# The MFEB generator with α = 1 and ordinary resizing.
base: ../train_supgan_x4.yml
name: supgan_origin

four_patch: false

train:
  bhftm_opt: ~
