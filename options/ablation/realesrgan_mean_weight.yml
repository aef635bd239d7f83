# A control. BHFTM does two things: it weights samples apart, and it raises the L1 weight. This does only the second.
base: realesrgan_origin.yml
name: realesrgan_mean_weight

train:
  # BHFTM's mean α on the bundled model's photos. `supgan preview` gives the value for yours.
  pixel_opt: {loss_weight: 8.5}
