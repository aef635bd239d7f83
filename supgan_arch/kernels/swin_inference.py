"""SwinIR's attention blocks for inference on a CPU: their weights as `swin_llvm.py` reads them, and its launch."""

from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from . import llvm
from .allocation import empty
from .swin_blocks import Size, position_bias, windows
from .swin_llvm import ROWS, Job, Shape, SwinBlock


def _vectors(processor: llvm.Processor) -> int:
    return processor.registers * 3 // 4 // ROWS


@cache
def _kernel(shape: Shape, processor: llvm.Processor) -> Any:
    return llvm.compile_kernel(lambda code: SwinBlock(code, shape, _vectors(processor)), processor)


def _weights(linear: nn.Linear, norm: Any = None) -> tuple[Tensor, Tensor]:
    """With the gains and offsets of the `norm` before it."""
    bias = torch.zeros(linear.out_features) if linear.bias is None else linear.bias
    return (linear.weight, bias) if norm is None else (linear.weight * norm.weight, bias + linear.weight @ norm.bias)


class CompiledBlock:
    """`paired` needs a processor with AVX-512 bfloat16."""

    @torch.no_grad()
    def __init__(self, block: Any, paired: bool) -> None:
        processor, attention, heads = llvm.host(), block.attn, block.attn.num_heads
        self.side, self.shift, tokens = block.window_size, block.shift_size, block.window_size**2
        line = tokens + -tokens % (_vectors(processor) * processor.lanes)
        self._shape = Shape(block.dim, block.mlp.fc1.out_features, heads, tokens, line, block.norm1.eps, paired)
        self._kernel, self._lanes = _kernel(self._shape, processor), torch.arange(line).clamp(max=tokens - 1)
        gains = torch.tensor([attention.scale, 1, 1]).repeat_interleave(block.dim)
        by_head = torch.arange(3 * block.dim).view(3, heads, -1).transpose(0, 1).flatten()
        qkv, qkv_bias = _weights(attention.qkv, block.norm1)
        self._constants = [position_bias(block).mT[..., self._lanes].contiguous()]
        for weight, bias in (
            ((qkv * gains[:, None])[by_head], (qkv_bias * gains)[by_head]),
            _weights(attention.proj),
            _weights(block.mlp.fc1, block.norm2),
            _weights(block.mlp.fc2),
        ):
            words = weight.contiguous().bfloat16().view(torch.float32) if paired else weight
            self._constants.append(torch.cat([words, bias[:, None]], 1))

    @staticmethod
    def takes(block: Any) -> bool:
        sizes = block.dim // block.attn.num_heads, block.mlp.fc1.out_features
        is_even = all(size % 2 == 0 and size >= ROWS for size in sizes)
        return is_even and block.dim >= llvm.host().lanes and block.window_size**2 >= ROWS

    def change_in_place(self, stored: Tensor, size: Size, top: int, bottom: int) -> None:
        """The windows between two rows of a picture of that size, whose row r is `stored[r % len(stored)]`."""
        shape = self._shape
        if stored.shape[1:] != (size[1], shape.channels) or stored.dtype != torch.float32 or not stored.is_contiguous():
            raise ValueError(f"expected rows of {size[1]} × {shape.channels} floats, not {tuple(stored.shape)}")
        places, regions = (
            part[:, self._lanes] for part in windows(self.side, self.shift, size, top, bottom, len(stored))
        )
        threads = min(torch.get_num_threads(), len(places))
        scratch = empty(threads, sum(shape.scratch()), shape.line)
        memory = (
            (places * shape.channels).contiguous(),
            regions.float().contiguous(),
            stored,
            scratch,
            *self._constants,
        )
        llvm.run_on_threads(self._kernel, Job(0, 0, len(places), *(part.data_ptr() for part in memory)), threads)
