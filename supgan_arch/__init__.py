"""Networks: tensors in, tensors out. Importing this package registers them with BasicSR."""

import supgan_compat  # noqa: F401

from . import bicubic_arch, mfeb_arch, pam_srgan_arch, retinaface_arch, srgan_discriminator_arch

__all__ = ["bicubic_arch", "mfeb_arch", "pam_srgan_arch", "retinaface_arch", "srgan_discriminator_arch"]
