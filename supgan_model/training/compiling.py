"""The speed-ups of a step: lower precision, and the compiler."""

import torch
from torch import nn

from supgan_arch.layers.dense_block import Trunk
from supgan_arch.layers.unet_discriminator import UNetDiscriminator
from supgan_model.hardware import can_compile, computes_in_bfloat16
from supgan_model.options.recipe import Training

STEPS_WORTH_COMPILING = 5000


def precision_on(device: torch.device, wanted: str) -> str:
    """`bf16`, `fp16` or `fp32`. On a GPU, float32 would double the memory that activations take."""
    if wanted != "auto":
        return wanted
    if computes_in_bfloat16(device):
        return "bf16"
    return "fp16" if device.type == "cuda" else "fp32"


def uses_compiler(training: Training, device: torch.device, steps_left: int) -> bool:
    if training.compile == "auto":
        return steps_left >= STEPS_WORTH_COMPILING and can_compile(device)
    return training.compile


def compile_network(network: nn.Module, bfloat16: bool) -> None:
    """Compile in place. A trunk gets its own kernels, or one compiled block for all, not minutes of tracing."""
    from torch._functorch import config

    config.donated_buffer = False  # the discriminator's graph is run backward twice
    if not isinstance(network, UNetDiscriminator) and any(name.endswith("_u") for name, _ in network.named_buffers()):
        return  # a spectral norm from elsewhere; `UNetDiscriminator.compile` says what would go wrong
    if not any(isinstance(part, Trunk) for part in network.children()):
        network.compile(dynamic=False)
        return
    for part in network.children():
        if not isinstance(part, Trunk):
            if next(part.children(), None) is not None:
                part.compile(dynamic=False)
        elif part.fusable and bfloat16 and next(part.parameters()).is_cuda:
            part.fused = True
        else:
            for block in part:
                block.compile(dynamic=False)
