"""One batch's random choices. They are made on the host, so that the device never has to report back."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from supgan_data.resizing import MODES, PATCH_LAYOUTS, four_patch_resize, resize

from .jpeg import jpeg


def to_device(values: np.ndarray | Tensor, device: torch.device) -> Tensor:
    """Copy to the device without waiting for it. Doubles become float32."""
    tensor = torch.as_tensor(values)
    tensor = tensor.float() if tensor.dtype == torch.float64 else tensor
    return (tensor.pin_memory() if device.type == "cuda" and tensor.is_cpu else tensor).to(device, non_blocking=True)


class Draws:
    def __init__(self, seed: int, batch_size: int, device: torch.device, four_patch: bool) -> None:
        self.rng = np.random.default_rng(seed)
        self.noise = None if device.type == "meta" else torch.Generator(device).manual_seed(seed)
        self.kernels: Mapping[str, Tensor] = {}
        """The blur kernels that the dataset drew for each sample."""
        self.batch_size, self.device, self.four_patch = batch_size, device, four_patch
        self.last_layouts: np.ndarray | None = None
        """The modes of the last four-patch resize, (B, 4)."""

    def chance(self, probability: float) -> bool:
        return bool(self.rng.random() < probability)

    def each(self, low: float = 0, high: float = 1) -> np.ndarray:
        """A uniform draw for each sample."""
        return self.rng.uniform(low, high, self.batch_size)

    def tensor(self, values: np.ndarray) -> Tensor:
        return to_device(values, self.device)

    def layouts(self) -> np.ndarray:
        """A mode for each quadrant of each sample, (B, 4). Without four-patch, a sample's four are alike."""
        layouts = self.rng.choice(np.array(PATCH_LAYOUTS), self.batch_size)
        if not self.four_patch:
            return layouts[:, [0] * 4]
        self.last_layouts = layouts
        return layouts

    def resize(self, image: Tensor, height: float, width: float) -> Tensor:
        """Resize in four patches, or with one mode for the batch. Both use up the same draws."""
        size = (max(1, int(height)), max(1, int(width)))
        earlier, layouts = self.last_layouts, self.layouts()
        if size == image.shape[-2:]:
            self.last_layouts = earlier
            return image
        if self.four_patch:
            return four_patch_resize(image, size, self.tensor(layouts))
        return resize(image, size, MODES[layouts[0, 0]])

    def jpeg(self, image: Tensor, qualities: tuple[float, float]) -> Tensor:
        return jpeg(image, self.tensor(self.each(*qualities)))
