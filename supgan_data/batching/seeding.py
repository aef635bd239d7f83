"""Every random draw derives from (seed, rank, step), so a resumed run needs no saved random state."""

import random

import numpy as np
import torch

# Separate streams, so that switching one part of a recipe leaves the other parts' draws alone.
ORDER, SAMPLES, DEGRADATION, POOL, NETWORKS = range(5)


def derive_seed(*key: int) -> int:
    return int(np.random.SeedSequence(key).generate_state(1, np.uint64)[0] >> np.uint64(1))


def seed_host(seed: int) -> None:
    """Seed the global generators of Python, NumPy and PyTorch on the CPU."""
    random.seed(seed)
    np.random.seed(divmod(seed, 2**32))
    torch.default_generator.manual_seed(seed)
