"""SwinIR's attention blocks on a CPU, spandrel's or BasicSR's, a few windows at a time.

Those stay in the cache through a whole block, and one gather replaces the shifting and cutting.
"""

import copy
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

_TOKENS = 768  # at a time, for each thread
MASKED = -100.0  # SwinIR's own value

Size = tuple[int, int]


def is_swinir(net: nn.Module) -> bool:
    return type(net).__name__ == "SwinIR" and type(net).__module__.startswith(("spandrel.", "basicsr."))


class _Windows(NamedTuple):
    places: Tensor
    """(windows, side²): where each token is in the picture."""
    regions: Tensor
    """The same shape: which edges the shift took it past."""


def position_bias(block: Any) -> Tensor:
    """(heads, side², side²)"""
    return block.attn.relative_position_bias_table[block.attn.relative_position_index].permute(2, 0, 1).contiguous()


class Block:
    """A block, for pictures of one size."""

    def __init__(self, block: Any, size: Size) -> None:
        self.block, self.size = block, size
        self.side: int = block.window_size
        self.shift: int = block.shift_size
        self.count = max(1, _TOKENS * torch.get_num_threads() // self.side**2)
        self.bias = position_bias(block)

    def windows(self, top: int, bottom: int, held: int) -> _Windows:
        """Those between two rows, which may be off the picture, when row r is stored as row r % `held`."""
        height, width = self.size
        rows, columns = torch.arange(top, bottom)[:, None], torch.arange(width) + self.shift
        beyond = 2 * ((rows < 0) | (rows >= height)) + (columns >= width)
        maps = torch.stack([rows % held * width + columns % width, beyond])
        by_window = maps.view(2, -1, self.side, width // self.side, self.side).transpose(2, 3)
        return _Windows(*by_window.reshape(2, -1, self.side**2))

    def parts(self, by_window: Tensor, regions: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        return zip(by_window.split(self.count), regions.split(self.count), strict=True)

    def change(self, tokens: Tensor, regions: Tensor, attention_gain: float = 1, mlp_gain: float = 1) -> Tensor:
        """`tokens` and the result are (windows, side², C)."""
        block = self.block
        if attention_gain:
            tokens = tokens.add(self._attend(block.norm1(tokens), regions), alpha=attention_gain)
        if mlp_gain:
            tokens = tokens.add(block.mlp(block.norm2(tokens)), alpha=mlp_gain)
        return tokens

    def change_in_place(self, stored: Tensor, top: int, bottom: int) -> None:
        """For inference, on (rows held, W, C). A token is in just one window, so no part needs another's result."""
        flat = stored.flatten(0, 1)
        for places, regions in self.parts(*self.windows(top, bottom, len(stored))):
            tokens = flat.index_select(0, places.flatten()).unflatten(0, places.shape)
            flat.index_copy_(0, places.flatten(), self.change(tokens, regions).flatten(0, 1))

    def _attend(self, tokens: Tensor, regions: Tensor) -> Tensor:
        attention, count, heads = self.block.attn, len(tokens), len(self.bias)
        query, key, value = attention.qkv(tokens).unflatten(2, (3, heads, -1)).permute(2, 0, 3, 1, 4).flatten(1, 2)
        scores = (query @ key.mT).unflatten(0, (count, heads))
        scores = torch.add(self.bias, scores, alpha=attention.scale)
        if len(wrapped := regions.any(1).nonzero()[:, 0]):
            masks = MASKED * (regions[wrapped, None, :, None] != regions[wrapped, None, None, :])
            scores.detach()[wrapped] += masks  # constants, so the gradient is the same
        weights = attention.attn_drop(scores.softmax(3).flatten(0, 1))
        mixed = (weights @ value).unflatten(0, (count, heads)).transpose(1, 2).flatten(2)
        return attention.proj_drop(attention.proj(mixed))


class _Reorder(torch.autograd.Function):
    """The tokens of (B, H·W, C). Autograd does not know that each is taken once, and would add into zeros."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, order: Tensor, back: Tensor) -> Tensor:
        ctx.orders = back, order
        return x.contiguous().index_select(1, order)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        return _Reorder.apply(gradient, *ctx.orders), None, None


def forward(block: Any, x: Tensor, size: Size) -> Tensor:
    """As the block's own, with gradients. A branch that stochastic depth drops is not computed."""
    fast = Block(block, size)
    places, regions = fast.windows(fast.shift, fast.shift + size[0], size[0])
    order = places.flatten()
    back = order.argsort()
    gains = [block.drop_path(x.new_ones(len(x), 1, 1)).flatten().tolist() for _ in range(2)]
    pictures = _Reorder.apply(x, order, back).unflatten(1, places.shape)
    changed = [
        fast.change(*part, *its_gains)
        for picture, *its_gains in zip(pictures, *gains, strict=True)
        for part in fast.parts(picture, regions)
    ]
    return _Reorder.apply(torch.cat(changed).view_as(x), back, order)


@torch.no_grad()
def _agrees(block: Any) -> bool:
    block, size = copy.deepcopy(block).eval(), (2 * block.window_size, 3 * block.window_size)
    x = torch.randn(1, size[0] * size[1], block.dim, generator=torch.Generator().manual_seed(0))
    try:
        return torch.allclose(forward(block, x, size), block(x, size), 1e-3, 1e-4)
    except Exception:  # another release's block can lack anything
        return False


def blocks_to_replace(net: Any) -> list[nn.Module]:
    """Those that `forward` can train. Activations that are recomputed for the gradient must match the block's own."""
    groups = [layer.residual_group for layer in net.layers] if is_swinir(net) else []
    return [block for group in groups if not group.use_checkpoint for block in group.blocks if _agrees(block)]
