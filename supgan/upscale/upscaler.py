"""`Upscaler`: enlarges arrays, tensors, Pillow images and files with any checkpoint."""

import hashlib
import math
import os
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import overload

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from supgan_data.errors import UserError
from supgan_data.pictures.decoding import from_pil, read_picture
from supgan_data.pictures.encoding import would_be_black, write_picture
from supgan_data.pictures.formats import FORMATS, check_fits, format_of
from supgan_data.pictures.metadata import no_data_value, pil_metadata
from supgan_data.pictures.picture import MAX_PIXELS, Picture, float_levels, split_alpha, to_depth, to_pil
from supgan_data.pictures.video.formats import is_video
from supgan_data.pictures.video.options import Deinterlace, VideoOptions
from supgan_model.inference.devices import best_device
from supgan_model.inference.engine import Engine, Precision
from supgan_model.networks.generator import load_generator

from .frames import FrameEnlarger, ProgressCallback

DEFAULT_MODEL = Path(__file__).parents[1] / "weights" / "supgan_small_x4.safetensors"


class Upscaler:
    """Loads a model once, to enlarge any number of pictures. Raises `UserError` for faults in what it is given.

    Args:
        model: a `.pth` or safetensors file, or a name that `supgan models` lists; by default the bundled model.
        device: "cpu", "cuda", "cuda:1", "mps"; by default the fastest that there is.
        scale: the final enlargement, any positive number; by default the model's own.
        width, height: instead of `scale`, the size that each result is fitted into, keeping its shape. One will do.
        strength: the model's share of the result, in [0, 1]. The rest is the bicubic enlargement.
        precision: "auto" is float16 on a GPU if the model allows it, and float32 otherwise.
        tile: the side of a tile in input pixels, without its margins; by default chosen for the device.
        match_color: keep the input's broad colours and brightness.
        face_model: a second model, for the faces that `detector` finds; `face_strength` in [0, 1] blends them in.
    """

    def __init__(
        self,
        model: str | Path | None = None,
        *,
        device: str | torch.device | None = None,
        scale: float | None = None,
        width: int | None = None,
        height: int | None = None,
        strength: float = 1.0,
        precision: Precision = "auto",
        tile: int | None = None,
        match_color: bool = False,
        face_model: str | Path | None = None,
        face_strength: float = 1.0,
        detector: str | Path | None = None,
    ) -> None:
        if scale is not None and not 0 < scale <= 1000:
            raise UserError(f"the scale must be above 0 and at most 1000, not {scale}.")
        if scale is not None and (width, height) != (None, None):
            raise UserError("give a scale, or a width and height, but not both.")
        for name, side in (("width", width), ("height", height)):
            if side is not None and not 1 <= side <= MAX_PIXELS:
                raise UserError(f"the {name} must be from 1 to {MAX_PIXELS:,} pixels, not {side}.")
        if not 0 <= strength <= 1:
            raise UserError(f"the strength must be from 0 to 1, not {strength}.")
        if not 0 <= face_strength <= 1:
            raise UserError(f"the face strength must be from 0 to 1, not {face_strength}.")
        if face_strength != 1 and face_model is None:
            raise UserError("a face strength is only used with a face model. Give one, or leave the strength out.")
        if detector is not None and face_model is None:
            raise UserError("a detector is only used with a face model. Give one, or leave the detector out.")
        self.device = best_device(device)
        path = DEFAULT_MODEL if model is None else model
        generator = load_generator(path)
        if generator.purpose == "FaceSR":
            raise UserError(f"{path}: {generator.name} works on aligned faces only. Give it as the face model.")
        if generator.channels not in (1, 3) or generator.output_channels != generator.channels:
            raise UserError(
                f"{path}: turns {generator.channels} channels into {generator.output_channels}. "
                "Only RGB and grey models can be used."
            )
        self.engine = Engine(generator, self.device, precision, tile)
        self.scale = generator.scale if scale is None else scale
        self.width, self.height = width, height
        self.faces = None
        if face_model is not None:
            from supgan_model.faces.restorer import FaceRestorer

            self.faces = FaceRestorer(face_model, detector, self.device, face_strength)
        self._frames = FrameEnlarger(self.engine, strength, match_color, self.faces)

    @cached_property
    def fingerprint(self) -> str:
        """Equal for two upscalers that have the same weights and settings, wherever their files are.

        The device, precision and tile size are no part of it: they change a result only by rounding.
        """
        size = (self.width, self.height) if self.width or self.height else float(self.scale)
        settings: list[object] = [size, float(self._frames.strength), self._frames.match_color]
        networks: list[nn.Module] = [self.engine.generator]
        if self.faces is not None:
            settings.append(float(self.faces.strength))
            networks += [self.faces.generator, self.faces.detector.net]
        digest = hashlib.sha256(repr(settings).encode())
        for network in networks:
            digest.update(repr(getattr(network, "arch", None)).encode())
            for weight in network.state_dict().values():
                digest.update(weight.float().contiguous().numpy(force=True).tobytes())
        return digest.hexdigest()[:32]

    @overload
    def __call__(self, image: Tensor) -> Tensor: ...
    @overload
    def __call__(self, image: Image.Image) -> Image.Image: ...
    @overload
    def __call__(self, image: np.ndarray | str | Path) -> np.ndarray: ...
    def __call__(self, image: Tensor | Image.Image | np.ndarray | str | Path) -> Tensor | Image.Image | np.ndarray:
        """The enlarged picture, as the kind of thing that was given; a path gives its first frame as an array.

        Arrays are (H, W) or (H, W, C), tensors (C, H, W) or (B, C, H, W). C is 1 to 4: grey or RGB, then any
        alpha. Values are uint8, uint16, or floats in [0, 1].
        """
        if isinstance(image, Tensor):
            return self._tensor(image)
        if isinstance(image, Image.Image):
            return self._pil(image)
        if isinstance(image, str | os.PathLike):
            frame = read_picture(image, first_only=True).frames[0]
            return self._array(frame[..., 0] if frame.shape[2] == 1 else frame)
        if isinstance(image, np.ndarray):
            return self._array(image)
        raise TypeError(f"expected an array, a tensor, a Pillow image or a path, not {type(image).__name__}")

    def upscale_file(
        self,
        source: str | Path,
        target: str | Path,
        *,
        quality: int | None = None,
        codec: str | None = None,
        start: float | None = None,
        length: float | None = None,
        deinterlace: Deinterlace = "auto",
    ) -> None:
        """Enlarge every frame of `source` and write it, with its metadata, in the format that `target` names.

        `codec`, `start` and `length`, in seconds, and `deinterlace` are for videos.
        """
        if quality is not None and not 1 <= quality <= 100:
            raise UserError(f"the quality must be from 1 to 100, not {quality}.")
        if os.path.exists(source) and os.path.exists(target) and os.path.samefile(source, target):
            raise UserError(f"{target}: is the input, which is never overwritten. Choose another name.")
        video = VideoOptions(codec, start, length, deinterlace)
        if is_video(source):
            from .video import upscale_video  # pictures alone need no FFmpeg

            upscale_video(self, Path(source), Path(target), quality, video)
            return
        if video != VideoOptions():
            raise UserError(f"{source}: is no video, so it takes no codec, start, length or deinterlace.")
        format = format_of(target)
        write_picture(target, self.enlarge_picture(self.read(source, format)), format, quality)

    def output_size(self, width: int, height: int) -> tuple[int, int]:
        """The (width, height) of the result. Raises if it, or the model's own output, is over the pixel limit."""
        scale = self.scale
        if self.width or self.height:
            scale = min((self.width or math.inf) / width, (self.height or math.inf) / height)
        factor = max(scale, self.engine.tiler.scale)
        if width * height * factor**2 > MAX_PIXELS:
            raise UserError(f"{width}×{height} enlarged ×{factor:g} is over the limit of {MAX_PIXELS:,} pixels.")
        return max(1, math.floor(width * scale + 0.5)), max(1, math.floor(height * scale + 0.5))

    def read(self, source: str | Path, format: str | None = None) -> Picture:
        """Read a file, unless its header shows that `format`, by default its own, could not hold the result."""

        def check(own_format: str, width: int, height: int, frames: int) -> None:
            check_fits(format or own_format, *self.output_size(width, height), frames)

        picture = read_picture(source, check=check)
        if picture.bands and format not in (None, "TIFF"):
            raise UserError(f"{source}: {format} cannot hold bands other than colour and alpha. Choose TIFF.")
        if format and would_be_black(picture, format):
            raise UserError(f"{source}: its values are so low that it would be black in {format}. Choose TIFF.")
        return picture

    def enlarge_picture(self, picture: Picture, progress: ProgressCallback = lambda share: None) -> Picture:
        layers = len(picture.frames) + sum(bands.shape[2] for bands in picture.bands.values())
        if picture.bands:
            check_fits("TIFF", *self.output_size(*picture.frames[0].shape[1::-1]), layers)

        texture, no_data = FORMATS[picture.format].texture, no_data_value(picture)

        def enlarged(frame: np.ndarray, measured: bool) -> np.ndarray:
            size = self.output_size(*frame.shape[1::-1])
            return self._frames.still(
                frame, size, lambda share: progress(share / layers), texture=texture, measured=measured, no_data=no_data
            )

        # Grey bands and slices are compared with each other, so none may shift.
        deep_stack = len(picture.frames) > 1 and picture.frames[0].dtype != np.uint8
        compared = bool(picture.bands or picture.stack) or deep_stack
        frames = [enlarged(frame, measured=compared and frame.shape[2] == 1) for frame in picture.frames]
        bands = {
            index: np.dstack([enlarged(band, measured=True) for band in np.dsplit(bands, bands.shape[2])])
            for index, bands in picture.bands.items()
        }
        return replace(picture, frames=frames, levels=float_levels(picture), bands=bands)

    def enlarge_frame(self, frame: np.ndarray, size: tuple[int, int] | None = None) -> np.ndarray:
        """One (H, W, C) uint8 or uint16 frame of a video, at `size`, (width, height), or else at `output_size`.

        Black is 0 and white the type's largest value, so that every frame is treated alike.
        """
        return self._frames.plain(*split_alpha(frame), size or self.output_size(*frame.shape[1::-1]))

    def _array(self, image: np.ndarray) -> np.ndarray:
        if image.ndim not in (2, 3) or image.size == 0 or np.atleast_3d(image).shape[2] > 4:
            raise UserError(f"an array must be (H, W) or (H, W, C) with 1 to 4 channels, not {image.shape}.")
        if image.dtype.kind == "f":
            if not np.isfinite(image).any():
                raise UserError("all pixels are NaN or infinite.")
        elif image.dtype.kind != "u" or image.itemsize > 2:
            raise UserError(f"pixels must be uint8, uint16 or floats, not {image.dtype}.")
        dtype = np.float32 if image.dtype.kind == "f" else image.dtype.newbyteorder("=")
        result = self._still(np.atleast_3d(image).astype(dtype, copy=False)).astype(image.dtype, copy=False)
        return result[..., 0] if image.ndim == 2 else result

    def _tensor(self, image: Tensor) -> Tensor:
        if image.dim() not in (3, 4) or image.numel() == 0 or image.shape[-3] > 4:
            shape = tuple(image.shape)
            raise UserError(f"a tensor must be (C, H, W) or (B, C, H, W) with 1 to 4 channels, not {shape}.")
        if image.dim() == 4:
            return self._tensor(image[0])[None] if len(image) == 1 else torch.stack(list(map(self._tensor, image)))
        array = (image.float() if image.is_floating_point() else image).permute(1, 2, 0).numpy(force=True)
        return torch.from_numpy(self._array(array)).to(image.device, image.dtype).permute(2, 0, 1)

    def _pil(self, image: Image.Image) -> Image.Image:
        picture = self.enlarge_picture(from_pil(image))
        frame = picture.frames[0]
        result = to_pil(frame if frame.shape[2] == 1 else to_depth(frame, np.uint8))
        result.info.update(pil_metadata(picture))
        return result

    def _still(self, frame: np.ndarray) -> np.ndarray:
        return self._frames.still(frame, self.output_size(*frame.shape[1::-1]))
