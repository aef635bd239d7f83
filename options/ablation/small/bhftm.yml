base: origin.yml
name: small_bhftm

train:
  bhftm_opt: {threshold: 0.2, gain: 10}
