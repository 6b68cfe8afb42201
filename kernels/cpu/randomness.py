"""Counter-based random numbers, from the SplitMix64 finaliser."""

from typing import Any

import numpy as np

from mgsetup.kernels.cpu.jit import inlined

GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def as_key(key: int) -> np.uint64:
    return np.uint64(key % 2**64)


@inlined
def draw(key: Any, counter: Any) -> Any:
    """mix(key + GOLDEN · counter) as a uint64, which also serves as the key of a new stream."""
    bits = key + GOLDEN * np.uint64(counter)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@inlined
def fraction(bits: Any, lowest: int, count: int) -> float:
    """`count` bits, from bit `lowest` up, as a number in [0, 1)."""
    return float(np.int64((bits >> np.uint64(lowest)) & np.uint64((1 << count) - 1)) / (1 << count))
