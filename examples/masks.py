"""Masks for `foveal plan --heads 8 --q-len 4096 --mask-mod examples/masks.py:documents`."""

import numpy as np

owner = np.repeat(np.arange(4), [1500, 400, 1296, 900])


def documents(batch, head, query, key):
    same = owner[query] == owner[key]
    recent = (query >= key) & (query - key < 1024)
    return same & recent
