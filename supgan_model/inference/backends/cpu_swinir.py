"""SwinIR, spandrel's or BasicSR's, arranged for inference on a CPU.

It holds one map of features, so that its tiles can be large. All else runs in bands or small tiles.
"""

from typing import Any

import torch
from torch import Tensor, nn

from supgan_arch.kernels import winograd
from supgan_arch.kernels.allocation import empty
from supgan_arch.kernels.swin_inference import CompiledBlock
from supgan_model.inference.tiling import spans, tiles
from supgan_model.networks.generator import call_padded

from .rewriting import Upsampler, esrgan_upsampler

_FEWEST_ROWS, _BAND_PIXELS = 32, 32768
_REACH = 2  # of a group's convolutions
_END_SIDE, _END_REACH = 192, 5  # of the layers after the last group


def _floats(pixels: Tensor) -> Tensor:
    return pixels if pixels.dtype == torch.float32 else empty(*pixels.shape).copy_(pixels)


def _run_group(group: Any, features: Tensor, blocks: list[CompiledBlock]) -> None:
    """It adds to the map (H, W, C). Its blocks follow each other down a ring of rows, each a window behind at most."""
    height, width, channels = features.shape
    rows = max(_FEWEST_ROWS, _BAND_PIXELS // width)
    held = height if rows >= height else rows + 2 * _REACH + (len(blocks) + 1) * blocks[0].side
    ring = empty(held, width, channels).zero_()
    # A shift cuts one row of windows between the top and the bottom. Unless one band has both, the parts run apart.
    done = [block.shift - (block.side if block.shift and rows < height else 0) for block in blocks]
    added = 0
    for start in range(0, height, rows):
        ready = stop = min(start + rows, height)
        ring.index_copy_(0, torch.arange(start, stop) % held, _floats(features[start:stop]))
        for index, block in enumerate(blocks):
            ready = height + block.shift if stop == height else ready - (ready - block.shift) % block.side
            if ready > done[index]:
                block.change_in_place(ring, (height, width), done[index], ready)
                done[index] = ready
        first, last = max(added - _REACH, 0), min(ready, height)
        if (end := height if stop == height else last - _REACH) > added:
            band = empty(last - first, width, channels)
            torch.index_select(ring, 0, torch.arange(first, last) % held, out=band)
            change = winograd.as_map(group.conv(winograd.as_image(band)))[added - first : end - first]
            features[added:end] = change.add_(_floats(features[added:end]))
            added = end


class SwinIRInParts:
    """It takes `net` over. `forward` is for one picture. If `coarse`, the map and the linear layers are bfloat16."""

    def __init__(self, net: Any, coarse: bool) -> None:
        self.net, self.multiple = net, net.layers[0].residual_group.blocks[0].window_size
        self.blocks = [[CompiledBlock(block, coarse) for block in group.residual_group.blocks] for group in net.layers]
        self.dtype = torch.bfloat16 if coarse else torch.float32
        self.bytes_per_pixel = self.dtype.itemsize * net.embed_dim + 12.0 * net.upscale**2  # the map and the result
        net.window_size = 1  # so that spandrel's pads no tile
        if net.upsampler == "nearest+conv":
            doubling = [conv for name, conv in net.named_children() if name.startswith("conv_up")]
            layers = [layer for conv in doubling for layer in (nn.Upsample(scale_factor=2), conv, net.lrelu)]
            layers += [net.conv_hr, net.lrelu, net.conv_last]
            net.upsample, net.conv_last = esrgan_upsampler(layers, net.upscale, winograd, on_cpu=True), nn.Identity()
            net.upsampler = "pixelshuffle"  # the branch that calls `upsample`
        elif net.upsampler == "pixelshuffle":
            net.upsample = Upsampler(nn.Sequential(net.upsample, net.conv_last), net.upscale, tiled=True)
            net.conv_last = nn.Identity()

    @staticmethod
    def takes(net: Any) -> bool:
        blocks = (block for group in net.layers for block in group.residual_group.blocks)
        return not net.ape and getattr(net, "start_unshuffle", 1) == 1 and all(map(CompiledBlock.takes, blocks))

    def forward(self, image: Tensor) -> Tensor:
        return call_padded(self._enlarge, image, self.net.upscale, self.multiple)

    def _enlarge(self, image: Tensor) -> Tensor:
        net, scale = self.net, self.net.upscale
        features = self._stem((image - net.mean) * net.img_range)
        for group, blocks in zip(net.layers, self.blocks, strict=True):
            _run_group(group, features, blocks)
        result = winograd.as_image(empty(image.shape[2] * scale, image.shape[3] * scale, image.shape[1]))
        for rows, columns in tiles(image.shape[2], image.shape[3], _END_SIDE, _END_REACH):
            # The network's own forward computes the stem again, and takes the groups' result as given.
            tokens = net.norm(_floats(features[rows.seen, columns.seen]))
            net.forward_features = lambda _, tokens=tokens: winograd.as_image(tokens)
            part = type(net).forward(net, image[..., rows.seen, columns.seen])
            kept = part[..., rows.in_tile(scale), columns.in_tile(scale)]
            result[..., rows.in_result(scale), columns.in_result(scale)] = kept
        del net.forward_features
        return result

    def _stem(self, image: Tensor) -> Tensor:
        net, (height, width) = self.net, image.shape[2:]
        features = empty(height, width, net.embed_dim * self.dtype.itemsize // 4).view(self.dtype)
        for rows in spans(height, _FEWEST_ROWS, 1):
            tokens = net.patch_embed(net.conv_first(image[:, :, rows.seen]))
            features[rows.in_result(1)] = tokens[0].unflatten(0, (-1, width))[rows.in_tile(1)]
        return features
