# A control: BHFTM's higher L1 weight, but the same for every sample.
base: origin.yml
name: small_mean_weight

train:
  pixel_opt: {loss_weight: 8.4}  # `supgan preview` gives BHFTM's mean α for your photos
