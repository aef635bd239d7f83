"""Makes BasicSR 1.4.2 importable on today's torchvision. Import this before `basicsr`."""

import sys

from torchvision.transforms import functional

# BasicSR takes `rgb_to_grayscale` from a module that torchvision 0.17 removed.
sys.modules.setdefault("torchvision.transforms.functional_tensor", functional)
