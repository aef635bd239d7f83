base: supgan_origin.yml
name: supgan_bhftm

train:
  bhftm_opt: {threshold: 0.2, gain: 10}
