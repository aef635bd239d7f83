"""Training and scoring. Importing this package registers its models, losses and metrics with BasicSR."""

import supgan_arch  # noqa: F401
import supgan_data  # noqa: F401

from . import bhftm_model, detector_model, metrics

__all__ = ["bhftm_model", "detector_model", "metrics"]
