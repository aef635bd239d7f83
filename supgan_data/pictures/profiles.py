"""Colour spaces. However a file states its own, it becomes an ICC profile, which is then kept or applied."""

import io
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Literal

import imagecodecs
import numpy as np
from PIL import Image, ImageCms

# The (x, y) of white, red, green and blue, in the order of PNG's cHRM chunk.
_D65, _C = (0.3127, 0.3290), (0.310, 0.316)
SRGB_POINTS = (*_D65, 0.64, 0.33, 0.30, 0.60, 0.15, 0.06)
ADOBE_RGB_POINTS = (*_D65, 0.64, 0.33, 0.21, 0.71, 0.15, 0.06)
_P3 = (0.680, 0.320, 0.265, 0.690, 0.150, 0.060)
_NTSC = (*_D65, 0.630, 0.340, 0.310, 0.595, 0.155, 0.070)
_POINTS = {  # by their numbers in ITU-T H.273
    4: (*_C, 0.67, 0.33, 0.21, 0.71, 0.14, 0.08),
    5: (*_D65, 0.64, 0.33, 0.29, 0.60, 0.15, 0.06),
    6: _NTSC,
    7: _NTSC,
    8: (*_C, 0.681, 0.319, 0.243, 0.692, 0.145, 0.049),
    9: (*_D65, 0.708, 0.292, 0.170, 0.797, 0.131, 0.046),
    11: (0.314, 0.351, *_P3),
    12: (*_D65, *_P3),
    22: (*_D65, 0.630, 0.340, 0.295, 0.605, 0.155, 0.077),
}
_GAMMAS = {4: 2.2, 5: 2.8, 8: 1.0, 17: 2.6}
_PQ, _HLG = 16, 18
_HDR_WHITE = 203  # cd/m², the white of paper in ITU-R BT.2408
_KNEE = 0.75
_SIGNAL = np.linspace(0, 1, 1024)


@cache
def profile_of_codes(primaries: int, transfer: int, full_range: bool = True, grey: bool = False) -> bytes | None:
    """For the numbers of an nclx box or a cICP chunk; None for sRGB. The curves of SDR video count as sRGB's."""
    if primaries not in _POINTS and transfer not in (*_GAMMAS, _PQ, _HLG) and full_range:
        return None
    signal = _SIGNAL if full_range else ((_SIGNAL * 255 - 16) / 219).clip(0, 1)
    return _profile(_POINTS.get(primaries, SRGB_POINTS), _light(signal, transfer), grey)


def profile_of_gamma(gamma: float, points: Sequence[float], grey: bool = False) -> bytes | None:
    """None for sRGB, which programs write as a gamma of 2.2."""
    if abs(gamma - 2.2) < 0.03 and (grey or np.allclose(points, SRGB_POINTS, atol=0.002)):
        return None
    return _profile(points, _SIGNAL**gamma, grey)


def _light(signal: np.ndarray, transfer: int) -> np.ndarray:
    """Linear light in [0, 1]. HDR's highlights are rolled off to fit."""
    if transfer == _PQ:
        root = signal ** (32 / 2523)
        nits = 10000 * (np.maximum(root - 107 / 128, 0) / (2413 / 128 - 2392 / 128 * root)) ** (8192 / 1305)
    elif transfer == _HLG:
        scene = np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12)
        nits = 1000 * scene**1.2
    elif transfer in _GAMMAS:
        return signal ** _GAMMAS[transfer]
    else:
        return np.where(signal <= 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)
    light = nits / _HDR_WHITE
    return np.where(light <= _KNEE, light, _KNEE + (1 - _KNEE) * np.tanh((light - _KNEE) / (1 - _KNEE)))


def _profile(points: Sequence[float], light: np.ndarray, grey: bool) -> bytes | None:
    curve = np.rint(light * 65535).astype(np.uint16)
    space: Literal["gray", "rgb"] = "gray" if grey else "rgb"
    primaries = None if grey else points[2:]
    try:
        icc = imagecodecs.cms_profile(space, whitepoint=points[:2], primaries=primaries, transferfunction=curve)
    except imagecodecs.CmsError:  # points that span no colours, which viewers pass over
        return None
    return icc[:24] + bytes.fromhex("07d0 0001 0001 0000 0000 0000") + icc[36:]  # a fixed date, for repeatable files


@lru_cache(maxsize=32)
def _transform(icc: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None for a profile that is sRGB in effect, whatever its name, or that is broken or does not fit."""
    try:
        transform = ImageCms.buildTransform(io.BytesIO(icc), ImageCms.createProfile("sRGB"), mode, "RGB")
    except ImageCms.PyCMSError:
        return None
    if mode == "RGB":
        colours = (np.indices((6, 6, 6), np.uint8) * 51).reshape(3, 1, -1).T.copy()
        if np.abs(np.asarray(transform.apply(Image.fromarray(colours)), int) - colours).max() <= 1:
            return None
    return transform


def apply_profile(image: Image.Image, icc: bytes | None) -> Image.Image:
    """An L, RGB or CMYK image in sRGB. Like viewers, this passes over a profile that it cannot use."""
    transform = _transform(icc, image.mode) if icc else None
    if transform is None:
        return image if image.mode == "RGB" else image.convert("RGB")
    converted = transform.apply(image)
    converted.info.clear()
    return converted


def colour_to_srgb(colour: np.ndarray, icc: bytes) -> np.ndarray:
    """(H, W, 1 or 3) uint8 or uint16 pixels in sRGB, at the same depth: 8 bits of linear light have no shadows."""
    grey = colour.shape[2] == 1
    if _transform(icc, "L" if grey else "RGB") is None:
        return colour
    pixels = colour[..., 0] if grey else colour
    if colour.dtype == np.uint8:
        converted = np.array(apply_profile(Image.fromarray(pixels), icc))
    else:
        converted = imagecodecs.cms_transform(
            np.ascontiguousarray(pixels),
            icc,
            imagecodecs.cms_profile("srgb"),
            colorspace="gray" if grey else "rgb",
            outcolorspace="rgb",
            flags=imagecodecs.CMS.FLAGS.NOOPTIMIZE,  # its coarse table would halve the darkest values
        )
    return converted[..., : colour.shape[2]]
