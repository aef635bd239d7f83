base: supgan_origin.yml
name: supgan_four_patch

four_patch: true
