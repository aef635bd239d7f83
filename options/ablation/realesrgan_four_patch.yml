base: realesrgan_origin.yml
name: realesrgan_four_patch

four_patch: true
