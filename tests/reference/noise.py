"""The counter-based noise, in Python's own integers."""

import numpy as np

GOLDEN = 0x9E3779B97F4A7C15
MODULUS = 2**64


def mix(value):
    """The SplitMix64 finaliser."""
    value %= MODULUS
    value = (value ^ value >> 30) * 0xBF58476D1CE4E5B9 % MODULUS
    value = (value ^ value >> 27) * 0x94D049BB133111EB % MODULUS
    return value ^ value >> 31


def noise(global_sites, vectors, components, key, offset):
    """(sites, vectors, components) for the listed site and vector numbers."""

    def value(site, vector, component):
        bits = mix(mix(key + GOLDEN * int(site)) + GOLDEN * (vector * 2**32 + component + 1))
        return complex(offset + (bits >> 40) / 2**24, offset + (bits >> 16) % 2**24 / 2**24)

    return np.array(
        [[[value(s, v, c) for c in range(components)] for v in vectors] for s in global_sites]
    )
