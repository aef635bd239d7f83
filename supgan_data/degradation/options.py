"""The top-level keys that say how inputs are made."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from supgan_data.options import Block, Number, Ordered, Probability, Range, Weight


def _not_all_zero(chances: tuple[float, ...]) -> tuple[float, ...]:
    if not sum(chances):
        raise ValueError("needs a chance above 0")
    return chances


Chances = Annotated[tuple[Weight, Weight, Weight], AfterValidator(_not_all_zero)]
Factors = tuple[Annotated[float, Field(gt=0, le=1), Number], Annotated[float, Field(ge=1, le=8), Number]]
Sigma = Annotated[float, Field(ge=0, le=2), Number]
Quality = Annotated[float, Field(ge=1, le=100), Number]
Qualities = Annotated[tuple[Quality, Quality], Ordered]


class Everyday(Block):
    clean_prob: Probability = 0.2
    """The share of samples that are only reduced. The other chances apply to the rest."""
    blur_prob: Probability = 0.45
    """The chance of a Gaussian blur."""
    blur_sigma: Annotated[tuple[Sigma, Sigma], Ordered] = (0.2, 0.9)
    """Range of its σ, in input pixels."""
    sharpen_prob: Probability = 0.1
    """The chance of the sharpening that cameras and web sites add."""
    noise_prob: Probability = 0.65
    """The chance of noise: coloured, grey or grainy."""
    noise_range: Range = (1, 9)
    """Range of its σ, in levels of 255."""
    strong_noise_prob: Probability = 0.4
    """The chance that noise is strong."""
    strong_noise_range: Range = (9, 27)
    """Range of strong noise's σ."""
    codec_prob: Probability = 0.85
    """The chance of compression, by the real codecs."""
    webp_prob: Probability = 0.15
    """The chance that the codec is WebP, and not JPEG."""
    quality_range: Qualities = (40, 98)
    """Range of its quality."""


class DegradationOptions(Block):
    scale: Annotated[int, Field(ge=1, le=16), Number] = 4
    """How many times the generator enlarges."""
    degradation: Literal["realesrgan", "bsrgan", "everyday", "bicubic"] = "realesrgan"
    """How inputs are made. The keys from `resize_prob` to `mild_prob` apply only to `realesrgan`."""
    four_patch: bool = True
    """Resize each quadrant with its own interpolation (§3.2)."""
    gt_usm: bool | None = None
    """Sharpen before degrading. By default only the `realesrgan` chain does."""
    everyday: Everyday = Everyday()
    resize_prob: Chances = (0.2, 0.7, 0.1)
    """The chances that the first resize enlarges, shrinks or keeps."""
    resize_range: Factors = (0.15, 1.5)
    """Its smallest and largest factor."""
    gaussian_noise_prob: Probability = 0.5
    """The chance of Gaussian noise; otherwise it is Poisson noise."""
    noise_range: Range = (1, 30)
    """Range of the Gaussian's σ, in levels of 255."""
    poisson_scale_range: Range = (0.05, 3)
    """Range of the Poisson noise's strength."""
    gray_noise_prob: Probability = 0.4
    """The chance that a sample's noise is grey."""
    jpeg_range: Qualities = (30, 95)
    """Range of the JPEG quality."""
    second_blur_prob: Probability = 0.8
    """The chance that the second order blurs."""
    resize_prob2: Chances = (0.3, 0.4, 0.3)
    resize_range2: Factors = (0.3, 1.2)
    gaussian_noise_prob2: Probability = 0.5
    noise_range2: Range = (1, 25)
    poisson_scale_range2: Range = (0.05, 2.5)
    gray_noise_prob2: Probability = 0.4
    jpeg_range2: Qualities = (30, 95)
    mild_prob: Probability = 0
    """The share of batches that get each blur, random resize, noise and JPEG one time in four. Not in the papers."""

    @property
    def sharpens(self) -> bool:
        return self.degradation == "realesrgan" if self.gt_usm is None else self.gt_usm
