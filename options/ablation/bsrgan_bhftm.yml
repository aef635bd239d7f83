base: bsrgan_origin.yml
name: bsrgan_bhftm

train:
  bhftm_opt: {threshold: 0.2, gain: 10}
