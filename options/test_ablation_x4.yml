# For `supgan sweep`: fidelity and perceptual quality on inputs degraded in both ways, and the paper's NIQE on BSDS100.
#   supgan prepare PHOTOS datasets/pairs --pairs
#   supgan prepare PHOTOS datasets/pairs_four_patch --pairs --four-patch
base: test_pairs_x4.yml
name: test_ablation_x4

datasets:
  test_2:
    name: pairs_four_patch
    type: ImageFolderDataset
    dataroot_gt: datasets/pairs_four_patch/gt
    dataroot_lq: datasets/pairs_four_patch/lq
  test_3: {name: BSDS100, type: ImageFolderDataset, dataroot_lq: datasets/BSDS100}

val:
  metrics:
    dists: {type: calculate_dists}
    niqe: {type: calculate_niqe}
