"""Random numbers inside kernels, from a state that the caller seeds."""

import numpy as np

from .runtime import inlined


@inlined
def advance_rng(state: np.uint64) -> np.uint64:
    """Step Knuth's 64-bit linear congruential generator; only its high bits are good."""
    return state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)


@inlined
def draw_below(state: np.uint64, limit: int) -> np.int64:
    return np.int64(((state >> np.uint64(32)) * np.uint64(limit)) >> np.uint64(32))
