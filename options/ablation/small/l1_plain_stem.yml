# In place of the MFEB, one row of convolutions with as many weights.
base: l1.yml
name: small_l1_plain_stem

network_g: {stem: plain}
