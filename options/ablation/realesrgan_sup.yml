base: realesrgan_bhftm.yml
name: realesrgan_sup

four_patch: true
