base: bhftm.yml
name: small_sup

four_patch: true
