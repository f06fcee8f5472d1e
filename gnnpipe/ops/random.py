"""Random numbers inside kernels, as a pure function of a seed and a counter."""

import numpy as np

from gnnpipe.ops.jit import kernel


def draw_seed(rng: np.random.Generator) -> int:
    return int(rng.integers(1 << 62))


@kernel
def uniform(seed: int, counter: int) -> float:
    """The `counter`-th value in [0, 1) of the SplitMix64 stream that starts at `seed`."""
    u64 = np.uint64
    bits = u64(seed) + u64(counter) * u64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> u64(30))) * u64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> u64(27))) * u64(0x94D049BB133111EB)
    return float((bits ^ (bits >> u64(31))) >> u64(11)) / 2.0**53


@kernel
def below(bound: int, seed: int, counter: int) -> int:
    return int(uniform(seed, counter) * bound)
