"""SwinIR's attention blocks for training on a CPU, spandrel's or BasicSR's, a few windows at a time.

Those stay in the cache through a whole block, and one gather replaces the shifting and cutting.
"""

import copy
from typing import Any

import torch
from torch import Tensor, nn

_TOKENS = 768  # at a time, for each thread
MASKED = -100.0  # SwinIR's own value

Size = tuple[int, int]


def is_swinir(net: nn.Module) -> bool:
    return type(net).__name__ == "SwinIR" and type(net).__module__.startswith(("spandrel.", "basicsr."))


def windows(side: int, shift: int, size: Size, top: int, bottom: int, held: int) -> Tensor:
    """Those between two rows, which may be off the picture, when row r is stored as row r % `held`.

    It is (2, windows, side²): where each token is stored, and which edges the shift took it past.
    """
    height, width = size
    rows, columns = torch.arange(top, bottom)[:, None], torch.arange(width) + shift
    beyond = 2 * ((rows < 0) | (rows >= height)) + (columns >= width)
    maps = torch.stack([rows % held * width + columns % width, beyond])
    return maps.view(2, -1, side, width // side, side).transpose(2, 3).reshape(2, -1, side**2)


def position_bias(block: Any) -> Tensor:
    """(heads, side², side²)"""
    return block.attn.relative_position_bias_table[block.attn.relative_position_index].permute(2, 0, 1).contiguous()


class _Block:
    def __init__(self, block: Any) -> None:
        self.block, self.bias = block, position_bias(block)

    def change(self, tokens: Tensor, regions: Tensor, attention_gain: float, mlp_gain: float) -> Tensor:
        """`tokens` and the result are (windows, side², C)."""
        block = self.block
        if attention_gain:
            tokens = tokens.add(self._attend(block.norm1(tokens), regions), alpha=attention_gain)
        if mlp_gain:
            tokens = tokens.add(block.mlp(block.norm2(tokens)), alpha=mlp_gain)
        return tokens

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
    fast, side, shift = _Block(block), block.window_size, block.shift_size
    places, regions = windows(side, shift, size, shift, shift + size[0], size[0])
    count = max(1, _TOKENS * torch.get_num_threads() // side**2)
    order = places.flatten()
    back = order.argsort()
    gains = [block.drop_path(x.new_ones(len(x), 1, 1)).flatten().tolist() for _ in range(2)]
    pictures = _Reorder.apply(x, order, back).unflatten(1, places.shape)
    changed = [
        fast.change(*part, *its_gains)
        for picture, *its_gains in zip(pictures, *gains, strict=True)
        for part in zip(picture.split(count), regions.split(count), strict=True)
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
