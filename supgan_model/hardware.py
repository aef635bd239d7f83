"""What this machine's devices can do, for training and upscaling alike."""

import os
import shutil
import subprocess
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from importlib.util import find_spec

import torch

from supgan_arch.kernels import swin_blocks
from supgan_arch.kernels.sound_convolutions import SoundConvolutions

_AMD_WITH_BFLOAT16 = ("gfx908", "gfx90a", "gfx94", "gfx95", "gfx11", "gfx12")  # CDNA, and RDNA from 3 on
_WHERE_BUILDS_ARE = "https://pytorch.org/get-started/locally"


def computes_in_bfloat16(device: torch.device) -> bool:
    """Whether its hardware does. Elsewhere bfloat16 is emulated, and far slower than float32."""
    if device.type != "cuda":
        return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    if torch.version.hip:  # there, the "capability" is the chip's number, and 9 or more on every card
        return torch.cuda.get_device_properties(device).gcnArchName.startswith(_AMD_WITH_BFLOAT16)
    return torch.cuda.get_device_capability(device) >= (8, 0)


def can_compile(device: torch.device) -> bool:
    """Triton needs a recent GPU, and a C compiler for its launchers."""
    compiler = os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")
    recent = device.type == "cuda" and computes_in_bfloat16(device)
    return recent and bool(compiler) and find_spec("triton") is not None


def has_matrix_units() -> bool:
    """Whether the CPU has Intel's AMX."""
    return torch.cpu._is_amx_tile_supported()


def usable_gpus() -> int:
    """How many GPUs PyTorch can run on. `torch.cuda.is_available()` also counts those that it has no kernels for."""
    return torch.cuda.device_count() if torch.cuda.is_available() and not _without_kernels() else 0


def why_no_gpu() -> str | None:
    """If this machine has a GPU that PyTorch cannot use: the cause and the way out, as whole sentences."""
    if torch.cuda.is_available():
        return _without_kernels()
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1") or not (name := _name_from_driver()):
        return None
    if torch.version.cuda is None:
        return (
            f"This machine has a GPU ({name}), but PyTorch {torch.__version__} was built without CUDA. "
            f"Install a CUDA build from {_WHERE_BUILDS_ARE}."
        )
    return (
        f"This machine has a GPU ({name}), but PyTorch cannot start CUDA {torch.version.cuda} on it. "
        f"Update the driver, or install a build for the CUDA version that nvidia-smi shows, from {_WHERE_BUILDS_ARE}."
    )


def _without_kernels() -> str | None:
    """Machine code serves later cards of its own generation, and PTX all later cards."""
    builds = [build.rstrip("af").split("_") for build in torch.cuda.get_arch_list()]
    if torch.version.hip or not builds:
        return None
    for index in range(torch.cuda.device_count()):
        major, minor = torch.cuda.get_device_capability(index)
        older = [(kind, int(number)) for kind, number in builds if int(number) <= 10 * major + minor]
        if not any(kind == "compute" or number // 10 == major for kind, number in older):
            return (
                f"PyTorch {torch.__version__} has no kernels for the {torch.cuda.get_device_name(index)} (compute "
                f"capability {major}.{minor}). Install its build for {'a later CUDA' if older else 'CUDA 12.6'} from "
                f"{_WHERE_BUILDS_ARE}, or leave that card out of CUDA_VISIBLE_DEVICES."
            )
    return None


def _name_from_driver() -> str | None:
    if (program := shutil.which("nvidia-smi")) is None:
        return None
    try:
        names = subprocess.check_output(
            [program, "--query-gpu=name", "--format=csv,noheader"], text=True, stderr=subprocess.DEVNULL, timeout=10
        )
    except (OSError, subprocess.SubprocessError):
        return None
    return names.strip().partition("\n")[0]


def plain_convolutions(device: torch.device) -> AbstractContextManager[object]:
    """The context for training without `fast_convolutions`."""
    return SoundConvolutions() if device.type == "cpu" else nullcontext()


def fast_convolutions(
    device: torch.device, frozen: Iterable[torch.nn.Module] = (), trained: Iterable[torch.nn.Module] = ()
) -> AbstractContextManager[object]:
    """A context for networks, with or without gradients. It can be entered again and again."""
    if device.type != "cpu":
        return nullcontext()
    from supgan_arch.kernels.cpu_convolutions import FastConvolutions  # LLVM takes a moment to load

    return FastConvolutions(
        (weight for network in frozen for weight in network.parameters() if not weight.requires_grad),
        {block: swin_blocks.forward for network in trained for block in swin_blocks.blocks_to_replace(network)},
    )
