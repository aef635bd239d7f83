base: origin.yml
name: small_four_patch

four_patch: true
