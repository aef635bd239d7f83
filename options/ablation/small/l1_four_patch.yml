base: l1.yml
name: small_l1_four_patch

four_patch: true
