base: bsrgan_bhftm.yml
name: bsrgan_sup

four_patch: true
