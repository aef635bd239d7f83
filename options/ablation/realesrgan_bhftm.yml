base: realesrgan_origin.yml
name: realesrgan_bhftm

train:
  bhftm_opt: {threshold: 0.2, gain: 10}
