base: bsrgan_origin.yml
name: bsrgan_four_patch

four_patch: true
