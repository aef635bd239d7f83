# The whole method: the MFEB generator, BHFTM and four-patch degradation.
base: ../train_supgan_x4.yml
name: supgan_sup
