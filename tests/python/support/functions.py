"""Score and mask functions for tests: known variants, and seeded random ones.

Each is written over `xp`, which is NumPy or torch, so that a reference can call the very function
that foveal traces.
"""

import math
import operator
import random

import numpy as np

LONGEST = 1400  # Of a sequence that their arrays cover.


def variants(xp, to=None):
    """By name, (score_mod, mask_mod). `to` moves each captured array."""
    rng = np.random.default_rng(0)

    def array(values):
        return (to or xp.asarray)(np.array(values))

    slopes = array(np.exp2(-np.arange(1, 25) / 3).astype(np.float32))
    documents = array(np.searchsorted([70, 71, 200, 520, 900], np.arange(LONGEST), "right"))
    prefixes = array(np.array([90, 0, 17, 300, 64], np.int32))
    relative = array(rng.standard_normal((24, 41), np.float32))
    buckets = array(rng.standard_normal((32, 24), np.float32))
    offset = array(np.int64(37))

    def causal(b, h, q, k):
        return q >= k

    def neighbourhood(b, h, q, k):
        width, reach = 13, 2
        row, column = xp.clip(q // width, reach, 90), xp.clip(q % width, reach, width - 1 - reach)
        return (abs(row - k // width) <= reach) & (abs(column - k % width) <= reach)

    def t5(score, b, h, q, k):
        distance = abs(k - q)
        far = 8 + xp.log((distance + 0.5) / 8) / math.log(16) * 8
        whole = far.long() if hasattr(far, "long") else far.astype(np.int64)
        bucket = xp.where(distance < 8, distance, xp.clip(whole, 0, 15))
        return score + buckets[bucket + 16 * (k > q), h]

    return {
        "causal": (None, causal),
        "offset_causal": (None, lambda b, h, q, k: q + offset >= k),
        "sliding_window": (None, lambda b, h, q, k: causal(b, h, q, k) & (q - k <= 40)),
        "dilated": (None, lambda b, h, q, k: (abs(q - k) <= 100) & ((q - k) % (h + 2) == 0)),
        "prefix_lm": (None, lambda b, h, q, k: (k < prefixes[b]) | (q >= k)),
        "document": (None, lambda b, h, q, k: (documents[q] == documents[k]) & (q >= k)),
        "neighbourhood": (None, neighbourhood),
        "relative": (lambda s, b, h, q, k: s + (q - k) / 64, None),
        "alibi": (lambda s, b, h, q, k: s + slopes[h] * (k - q) / 16, causal),
        "softcap": (lambda s, b, h, q, k: 2 * xp.tanh(s / 2), None),
        "causal_score": (lambda s, b, h, q, k: xp.where(q >= k, s, -math.inf), None),
        "table": (lambda s, b, h, q, k: s + relative[h, xp.clip(k - q, -20, 20) + 20], None),
        "t5": (t5, None),
    }


class RandomFunctions:
    """Comparisons see only integers and halves, so that no rounding can change a branch."""

    def __init__(self, seed, xp, to=None):
        self._rng, self._xp = random.Random(seed), xp
        rng = np.random.default_rng(seed)
        to = to or xp.asarray
        self._steps = to(np.sort(rng.integers(-9, 9, 23)))
        self._grid = to(rng.integers(-50, 50, (5, 7)).astype(np.int32))
        self._flags = to(rng.random(11) < 0.5)
        self._reals = to(rng.standard_normal((3, 19), np.float32))

    def _of(self, function, *kinds, depth):
        parts = [kind(depth - 1) for kind in kinds]
        return lambda x: function(*(part(x) for part in parts))

    def _integer(self, depth):
        rng, xp, i, b = self._rng, self._xp, self._integer, self._boolean
        if depth <= 0:
            return rng.choice([*map(operator.itemgetter, "bhqkqk"), lambda x: x["q"] - x["k"]])
        n, bits = rng.choice([-16, -7, -3, -1, 1, 2, 3, 5, 8, 24, 64]), rng.randrange(6)
        options = [
            (operator.add, i, i), (operator.sub, i, i), (operator.sub, i, i), (operator.neg, i),
            (lambda x: n - x, i), (lambda x: x * n, i), (lambda x, y: x % 97 * (y % 89), i, i),
            (lambda x: x // n, i), (lambda x: x % n, i), (lambda x: xp.fmod(x, n), i), (abs, i),
            (lambda x, y: x // (2 * y + 1), i, i), (lambda x, y: x % (2 * y + 1), i, i),
            (xp.minimum, i, i), (xp.maximum, i, i), (lambda x: xp.clip(x, -20, 90), i),
            (operator.and_, i, i), (operator.or_, i, i), (operator.xor, i, i), (operator.inv, i),
            (lambda x: x << bits, i), (lambda x: x >> bits, i), (lambda x: (x % 9 - 4) ** bits, i),
            (lambda x: x * 6364136223846793005 >> 57, i), (xp.where, b, i, i), (xp.sign, i),
            (lambda x, y: x + y, b, i), (lambda x: self._steps[x // 8 % 46 - 23], i),
            (lambda x, y: self._grid[x % 5, y % 7 - 7] + self._steps[x % 2], i, i),
        ]  # fmt: skip
        return self._of(*rng.choice(options), depth=depth)

    def _boolean(self, depth):
        rng, xp, i, b = self._rng, self._xp, self._integer, self._boolean
        compare = rng.choice(
            [getattr(operator, name) for name in ["lt", "le", "gt", "ge", "eq", "ne", "ne"]]
        )
        options = [(compare, i, i), (compare, i, i), (lambda x, y: compare(x / 2, y), i, i)]
        options += [(lambda x: self._flags[x % 11], i)]
        options += (depth > 1) * [
            (operator.and_, b, b), (operator.or_, b, b), (operator.xor, b, b), (operator.inv, b),
            (xp.logical_or, i, b), (xp.logical_not, i), (operator.add, b, b),
        ]  # fmt: skip
        return self._of(*rng.choice(options), depth=depth)

    def _real(self, depth):
        rng, xp, i, b, r = self._rng, self._xp, self._integer, self._boolean, self._real
        if depth <= 0:
            return operator.itemgetter("s")
        options = [
            (operator.add, r, r), (operator.sub, r, r), (lambda x, y: x * xp.tanh(y), r, r),
            (lambda x, y: x / (1 + y * y), r, r), (lambda x, y: x + y % 8 / 4, r, i),
            (lambda x, y: x + (y % 16 - 8.5) // 2.5 / 4 + (y % 16 - 8.5) % -1.5, r, i),
            (lambda x, y: x + xp.floor(y % 9 / 4) - xp.ceil(y % 5 / 4) + xp.round(y % 7 / 2), r, i),
            (lambda x: xp.exp(-abs(x)), r), (lambda x: xp.exp2(xp.sin(x)), r), (xp.cos, r),
            (lambda x: xp.log(1 + x * x), r), (lambda x: xp.log2(2 + abs(x)), r), (xp.arctan, r),
            (lambda x: xp.log1p(abs(x)), r), (lambda x: xp.expm1(xp.tanh(x)), r), (operator.neg, r),
            (lambda x: xp.sqrt(1 + abs(x)), r), (lambda x: (1 + abs(x)) ** -0.7, r),
            (xp.minimum, r, r), (xp.maximum, r, r), (xp.where, b, r, r), (operator.mul, r, b),
            (lambda x, y, z: x + self._reals[y % 3, z % 19], r, i, i),
        ]  # fmt: skip
        return self._of(*rng.choice(options), depth=depth)

    def score_mod(self):
        tree = self._real(self._rng.randint(1, 4))
        return lambda s, b, h, q, k: tree({"s": s, "b": b, "h": h, "q": q, "k": k})

    def mask_mod(self):
        tree = self._boolean(self._rng.randint(1, 4))
        return lambda b, h, q, k: tree({"b": b, "h": h, "q": q, "k": k})
