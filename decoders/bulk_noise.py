"""The first few normal draws of many Philox streams at once, with the bits that NumPy gives.

Starting a stream costs NumPy far more than a few draws from it. So Philox (Salmon et al., 2011) is
computed here on arrays, and so is the ziggurat's usual case, in which one word gives one draw.
"""

from functools import cache

import numpy as np

from grpo_probe.arrays import Array

WORDS_PER_BLOCK = 4  # of 64 bits, that Philox gives for each value of its counter
_ROUNDS = 10
_FACTORS = np.array([[0xD2E7470EE14C6C93], [0xCA5A826395121157]], np.uint64)
_KEY_STEPS = np.array([[0x9E3779B97F4A7C15], [0xBB67AE8584CAA73B]], np.uint64)
_HALF, _LOW_HALF = np.array(32, np.uint64), np.array(2**32 - 1, np.uint64)
_LAYERS, _SIZE_BITS = 256, 23


def usual_normals(keys: Array, counters: Array, size: int) -> tuple[Array, Array]:
    """(streams, size) float32 draws, and which streams they are right for.

    The (streams, 2) keys and (streams, 4) counters are those that NumPy's Philox would be given.
    """
    blocks = -(-size // (2 * WORDS_PER_BLOCK))
    counters = counters.T.repeat(blocks, axis=1)
    counters[0] += np.arange(counters.shape[1], dtype=np.uint64) % np.uint64(blocks) + np.uint64(1)
    words = _philox(keys.T.repeat(blocks, axis=1), counters).view(np.uint32)
    words = words.reshape(len(keys), -1)[:, :size].T.astype(np.intp, order="C")
    # A word holds a layer in its low byte, then a sign, and then a size.
    signed_layers, sizes = words & 0x1FF, words >> 9
    widths, sure_below = _ziggurat()
    draws = sizes.astype(np.float32) * widths.take(signed_layers)
    return draws.T.copy(), (sizes < sure_below.take(signed_layers)).all(axis=0)


def _philox(keys: Array, counters: Array) -> Array:
    """(rows, 4) words of Philox4x64, from (4, rows) counters. It changes the (2, rows) keys."""
    multiplied, added = counters[::2].copy(), counters[1::2]
    factors = np.broadcast_to(_FACTORS, multiplied.shape).copy()
    key_steps = np.broadcast_to(_KEY_STEPS, keys.shape).copy()
    low_factors, high_factors = factors & _LOW_HALF, factors >> _HALF
    for _ in range(_ROUNDS):
        # NumPy has no 128-bit product, so its upper word is put together from halves.
        low, high = multiplied & _LOW_HALF, multiplied >> _HALF
        middle = high * low_factors + (low * low_factors >> _HALF)
        carried = low * high_factors + (middle & _LOW_HALF)
        upper = high * high_factors + (middle >> _HALF) + (carried >> _HALF)
        multiplied, added = upper[::-1] ^ added ^ keys, (multiplied * factors)[::-1]
        keys += key_steps
    return np.column_stack([multiplied[0], added[0], multiplied[1], added[1]])


@cache
def _ziggurat() -> tuple[Array, Array]:
    """By layer and sign: what a size of 1 stands for, and below which size all are accepted."""
    rng = np.random.Generator(np.random.Philox(0))
    state = {**rng.bit_generator.state, "buffer_pos": 1}
    widths = np.empty(_LAYERS, np.float32)
    for layer in range(_LAYERS):
        rng.bit_generator.state = state | {"buffer": (0, 1 << 9 | layer, 0, 0)}
        widths[layer] = rng.standard_normal(dtype=np.float32)
    # A draw is sure to be accepted if it lies under the layer above. The top layer has none.
    sure_below = np.floor(np.roll(widths, 1) / widths * 2**_SIZE_BITS) - 4
    sure_below[1] = 0
    return np.concatenate([widths, -widths]), np.tile(sure_below.astype(np.intp), 2)
