"""ESRGAN's constants, which the layers and their kernels share."""

SLOPE = 0.2
RESIDUAL_GAIN = 0.2
