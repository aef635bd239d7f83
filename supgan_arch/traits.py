"""What has to be known of a generator to run it on a picture of any size."""

from dataclasses import dataclass

MARGIN = 96
"""Input pixels that a tile of a deep network sees beyond what is kept of it.

On textured photos Real-ESRGAN's weights leave seams of up to 28 levels of 255 with 32 pixels, and of 5 with 80.
"""


@dataclass(frozen=True)
class Traits:
    """A network of ours states these as its `traits`. For any other, `networks/generator.py` finds them out."""

    scale: int
    size_multiple: int = 1
    """An input's sides are padded to multiples of this."""
    tile_multiple: int = 4
    """Tiles start at multiples of this, to share the network's grid of sub-images or windows."""
    margin: int = MARGIN
    """How far a tile must see beyond what is kept of it: for a shallow network, all that it can see."""
    fold: int = 1
    """×2 and ×1 ESRGANs fold squares of this side into channels. They see further, and take less memory."""
    supports_half: bool = False
    suits_tiles: bool = True
    """False for a network that looks at the whole picture at once, so that no margin hides its seams."""
