"""Small training sets."""

from supgan_data.four_patch_dataset import FourPatchDataset

NAMES = ["a b.png", "café 写真.png", "scan.v1.2.png", "sub/one, two.png"]


def dataset(root, **options):
    return FourPatchDataset({"type": "FourPatchDataset", "dataroot_gt": str(root), "gt_size": 32} | options)
