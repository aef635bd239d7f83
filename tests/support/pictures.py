"""Small pictures, and the bytes of files that hold them."""

import io

import numpy as np
import tifffile
from PIL import Image, ImageCms

SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def swapped_profile():
    """A profile in which the first channel is blue and the third red."""
    profile = SRGB.replace(b"rXYZ", b"____").replace(b"bXYZ", b"rXYZ").replace(b"____", b"bXYZ")
    return profile.replace("sRGB".encode("utf-16-be"), "BGR!".encode("utf-16-be"))


def ramps(channels=3, dtype=np.uint8, height=40, width=48):
    """Smooth enough for lossy formats, and different under every flip and every swap of channels."""
    y, x = np.meshgrid(np.linspace(0, 1, height), np.linspace(0, 1, width), indexing="ij")
    unit = np.dstack([0.6 * x + 0.3 * y, 0.2 + 0.5 * y, 0.8 - 0.6 * x, 0.1 + 0.9 * x])[..., :channels]
    return unit.astype(dtype) if dtype == np.float32 else np.rint(unit * np.iinfo(dtype).max).astype(dtype)


def encoded(image, format, **options):
    file = io.BytesIO()
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(file, format, **options)
    return file.getvalue()


def tiff(pixels, **options):
    file = io.BytesIO()
    tifffile.imwrite(file, pixels, **options)
    return file.getvalue()


def distance(a, b):
    assert a.shape == b.shape
    return np.abs(a.astype(float) - b).max()
