"""One of SwinIR's attention blocks as a graph for OpenVINO. Tracing them all would take three times as long."""

from typing import Any

import numpy as np
from torch import Tensor

from supgan_arch.kernels.swin_blocks import MASKED, position_bias


def block_model(block: Any) -> Any:
    """As `swin_blocks.Block.change`: from the tokens and regions of some windows."""
    from openvino import Model
    from openvino import opset13 as op

    attention, mlp, tokens = block.attn, block.mlp, block.window_size**2

    def linear(x: Any, weight: Tensor, bias: Tensor | None) -> Any:
        product = op.matmul(x, weight.numpy(), False, True)
        return product if bias is None else op.add(product, bias.numpy())

    def normalised(x: Any, norm: Any) -> Any:
        return op.add(
            op.multiply(op.mvn(x, [2], True, norm.eps, "inside_sqrt"), norm.weight.numpy()), norm.bias.numpy()
        )

    def heads(x: Any, part: int, order: list[int], gain: float = 1) -> Any:
        weight, bias = (
            None if p is None else gain * p.chunk(3)[part] for p in (attention.qkv.weight, attention.qkv.bias)
        )
        shape = [0, tokens, attention.num_heads, block.dim // attention.num_heads]
        return op.transpose(op.reshape(linear(x, weight, bias), shape, True), order)  # type: ignore[arg-type]

    x = given = op.parameter([-1, tokens, block.dim], np.float32)
    regions = op.parameter([-1, tokens], np.int32)
    seen = normalised(x, block.norm1)
    scores = op.matmul(heads(seen, 0, [0, 2, 1, 3], attention.scale), heads(seen, 1, [0, 2, 3, 1]), False, False)
    scores = op.add(scores, position_bias(block)[None].numpy())
    if block.shift_size:
        apart = op.not_equal(op.unsqueeze(regions, [1, 2]), op.unsqueeze(regions, [1, 3]))
        scores = op.add(scores, op.multiply(op.convert(apart, np.float32), np.float32(MASKED)))
    mixed = op.transpose(op.matmul(op.softmax(scores, 3), heads(seen, 2, [0, 2, 1, 3]), False, False), [0, 2, 1, 3])
    x = op.add(x, linear(op.reshape(mixed, [0, tokens, block.dim], True), attention.proj.weight, attention.proj.bias))
    hidden = op.gelu(linear(normalised(x, block.norm2), mlp.fc1.weight, mlp.fc1.bias), "erf")
    return Model([op.add(x, linear(hidden, mlp.fc2.weight, mlp.fc2.bias))], [given, regions])
