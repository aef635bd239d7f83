"""Making fixed pairs from photos: each whole, with a degraded copy."""

import os
import zlib
from pathlib import Path
from threading import Lock

import numpy as np
import torch

from supgan_data.batching.seeding import derive_seed, seed_host
from supgan_data.degradation import degrade
from supgan_data.degradation.blur_kernels import KernelOptions, draw_kernels
from supgan_data.degradation.draws import Draws
from supgan_data.degradation.options import DegradationOptions
from supgan_data.pictures.rgb import write_rgb

from .photos import Photo, Source
from .stores import new_folder


def make_pairs(source: Source, target: Path, options: DegradationOptions, seed: int, video_codecs: bool) -> int:
    """A photo's degradation follows from `seed` and its name, whatever else is in the folder."""
    global_random_state = Lock()
    if video_codecs:
        from supgan_data.pictures.video.training import video_damage

    def write_pair(number: int, photo: Photo) -> None:
        (pixels,) = photo.read(8 * options.scale)
        height, width = (side - side % options.scale for side in pixels.shape[:2])
        gt = np.ascontiguousarray(pixels[:height, :width])
        own_seed = derive_seed(seed % 2**64, zlib.crc32(os.fsencode(photo.name)))
        with global_random_state:
            seed_host(own_seed)
            kernels = {key: torch.from_numpy(kernel)[None] for key, kernel in draw_kernels(KernelOptions()).items()}
        batch = torch.tensor(gt).permute(2, 0, 1)[None].contiguous()
        lq = degrade(batch, kernels, options, Draws(own_seed, 1, batch.device, options.four_patch))
        small = lq[0].permute(1, 2, 0).contiguous().numpy()
        write_rgb(folder / "gt" / f"{photo.name}.png", gt)
        write_rgb(folder / "lq" / f"{photo.name}.png", video_damage(small, own_seed) if video_codecs else small)

    with new_folder(target) as folder:
        return sum(1 for _ in source.each(write_pair))
