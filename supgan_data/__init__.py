"""From files to training pairs. Importing this package registers its datasets with BasicSR."""

import supgan_compat  # noqa: F401

from . import face_box_dataset, face_dataset, folder_dataset, four_patch_dataset

__all__ = ["face_box_dataset", "face_dataset", "folder_dataset", "four_patch_dataset"]
