import random
from collections import Counter
from typing import NamedTuple

import numpy as np
import pytest
import torch

import foveal
from foveal import KVCache, Rope
from support import rope as ref

pytestmark = pytest.mark.backends("cpu", "cuda", "sycl", "hip")

SEQUENCES, LAYERS, PAGES, HEADS, DIM, V_DIM = 4, 2, 14, 2, 16, 8
ROPE = Rope.standard(8)


class Token(NamedTuple):
    k: torch.Tensor  # [layers, heads, dim], not rotated.
    v: torch.Tensor
    position: int
    moves: int = 0


def fetched(cache, layer):
    return {name: array.cpu() for name, array in cache.attention_args(layer).items()}


def contents(args, sequence):
    """A sequence's keys and values as attention would read them."""
    tokens = torch.arange(args["kv_lens"][sequence])
    page_size = args["k"].shape[1]
    at = args["page_table"][sequence, tokens // page_size], tokens % page_size
    return [
        args[name].double()[at] * (args[scale][at][..., None] if scale in args else 1)
        for name, scale in (("k", "k_scale"), ("v", "v_scale"))
    ]


class Model:
    """Makes random changes to a KVCache and to plain lists of tokens."""

    def __init__(self, device, dtype, page_size):
        self.device, self.page_size, self.random = device, page_size, random.Random(page_size)
        self.rounding = {
            torch.float32: 2e-6,
            torch.int8: 0.03,
            torch.float8_e4m3fn: 0.25,
            torch.float8_e5m2: 0.5,
        }[dtype]
        self.lists = [[] for _ in range(SEQUENCES)]
        self.cache = KVCache(
            torch.empty(0, device=device),
            sequences=SEQUENCES,
            layers=LAYERS,
            pages=PAGES,
            page_size=page_size,
            kv_heads=HEADS,
            head_dim=DIM,
            v_dim=V_DIM,
            max_length=1000,
            dtype=dtype,
        )

    def any_sequence(self):
        return self.random.randrange(SEQUENCES)

    def append(self):
        counts = [self.random.choice([0, 0, 1, 1, self.page_size + 1]) for _ in self.lists]
        k, v = (torch.randn(LAYERS, sum(counts), HEADS, dim) for dim in (DIM, V_DIM))
        self.cache.append(
            k.to(self.device).unbind(), v.to(self.device).unbind(), counts=counts, rope=ROPE
        )
        new = zip(k.unbind(1), v.unbind(1), strict=True)
        for tokens, count in zip(self.lists, counts, strict=True):
            for _ in range(count):
                tokens.append(Token(*next(new), tokens[-1].position + 1 if tokens else 0))

    def draft(self):
        batch = self.random.sample(range(SEQUENCES), 2)
        k, v = (torch.randn(LAYERS, 2, 3, HEADS, dim) for dim in (DIM, V_DIM))
        positions = [self.random.randrange(99) for _ in range(6)]
        paths = [sorted(self.random.sample(range(3), self.random.randrange(4))) for _ in batch]
        on_device = (x.to(self.device).unbind() for x in (k, v))
        self.cache.append(*on_device, sequences=batch, positions=positions, rope=ROPE)
        self.cache.accept(paths)
        for row, (sequence, path) in enumerate(zip(batch, paths, strict=True)):
            new = [Token(k[:, row, i], v[:, row, i], positions[3 * row + i]) for i in path]
            self.lists[sequence] += new

    def trim(self):
        window = self.random.randint(1, 9)
        self.cache.trim(window)
        for tokens in self.lists:
            del tokens[: max(len(tokens) - window, 0) // self.page_size * self.page_size]

    def fork(self):
        source, target = self.any_sequence(), self.any_sequence()
        self.cache.fork(source, target)
        self.lists[target] = list(self.lists[source])

    def reorder(self):
        parents = [self.any_sequence() for _ in self.lists]
        self.cache.reorder(torch.tensor(parents, device=self.device))
        self.lists = [list(self.lists[parent]) for parent in parents]

    def crop(self):
        sequence = self.any_sequence()
        length = self.random.randint(0, len(self.lists[sequence]))
        self.cache.crop(sequence, length)
        del self.lists[sequence][length:]

    def free(self):
        sequence = self.any_sequence()
        self.cache.free(sequence)
        self.lists[sequence] = []

    def move(self):
        sequence, shift = self.any_sequence(), self.random.randint(-50, 50)
        tokens = self.lists[sequence]
        begin, end = sorted(self.random.randint(0, len(tokens)) for _ in range(2))
        self.cache.move(sequence, shift, ROPE, begin=begin, end=end)
        tokens[begin:end] = [
            token._replace(position=token.position + shift, moves=token.moves + 1)
            for token in tokens[begin:end]
        ]

    def check(self):
        layers = [fetched(self.cache, layer) for layer in range(LAYERS)]
        table, held = layers[0]["page_table"].tolist(), set()
        for sequence, tokens in enumerate(self.lists):
            assert self.cache.length(sequence) == len(tokens)
            assert self.cache.next_position(sequence) == (tokens[-1].position + 1 if tokens else 0)
            held.update(table[sequence][: -(-len(tokens) // self.page_size)])
            if tokens:
                self.check_tokens(layers, sequence, *zip(*tokens, strict=True))
        assert self.cache.free_pages == PAGES - len(held)

    def check_tokens(self, layers, sequence, keys, values, positions, moves):
        allowed = self.rounding * (1 + torch.tensor(moves))[:, None, None]
        for layer, args in enumerate(layers):
            k, v = contents(args, sequence)
            rotated = ref.forward(torch.stack(keys)[:, layer], torch.tensor(positions), ROPE)
            assert ((k - rotated).abs() <= allowed).all()
            assert ((v - torch.stack(values)[:, layer]).abs() <= self.rounding).all()


@pytest.mark.parametrize(
    ("dtype", "page_size"),
    [
        (torch.float32, 1),
        (torch.float32, 4),
        (torch.int8, 3),
        (torch.float8_e4m3fn, 2),
        (torch.float8_e5m2, 4),
    ],
)
def test_agrees_with_plain_lists(device, dtype, page_size):
    model, done = Model(device, dtype, page_size), Counter()
    for _ in range(150):
        changes = ["draft", "trim", "fork", "reorder", "crop", "free", "move"]
        name = model.random.choice(["append"] * 6 + changes)
        try:
            getattr(model, name)()
            done[name] += 1
        except MemoryError:
            done["out of pages"] += 1
        model.check()
    assert len(done) == 9


def test_the_last_holder_of_a_page_writes_in_place():
    cache = KVCache(np.empty(0, "float32"), sequences=2, pages=2, kv_heads=1, head_dim=1)
    token = np.ones((1, 1, 1), "float32")
    cache.append(token, token, counts=[1, 0])
    cache.fork(0, 1)
    both = np.array([2, 3], "float32").reshape(2, 1, 1, 1)
    cache.append(both, both)
    args = cache.attention_args()
    assert args["k"][args["page_table"][:, 0], :2].reshape(2, 2).tolist() == [[1, 2], [1, 3]]


@pytest.mark.parametrize("dtype", [torch.float16, torch.float8_e4m3fn])
def test_attention_reads_it(device, dtype):
    q, k, v = ref.normal(3, 2, 21, 2, 64, dtype=torch.float16, device=device)
    cache = KVCache(q, sequences=2, pages=4, kv_heads=2, head_dim=64, dtype=dtype)
    cache.append(k[:, :20], v[:, :20])
    cache.extend(1)
    cache.write(0, k[:, 20:], v[:, 20:])
    torch.testing.assert_close(
        foveal.attention(q[:, 20:], **cache.attention_args()),
        foveal.attention(q[:, 20:], k, v),
        rtol=0,
        atol=2e-3 if dtype == torch.float16 else 0.1,
    )


@pytest.mark.backends("cuda")
def test_a_captured_write_follows_each_extend(device):
    tokens = ref.normal(20, 2, 1, 2, 16, dtype=torch.float32, device=device)
    cache = KVCache(tokens, sequences=2, pages=10, page_size=4, kv_heads=2, head_dim=16)
    step, graph = torch.empty_like(tokens[0]), torch.cuda.CUDAGraph()
    cache.extend(1)
    with torch.cuda.graph(graph):
        cache.write(0, step, step, rope=ROPE)
    for index, token in enumerate(tokens):
        if index > 0:
            cache.extend(1)
        step.copy_(token)
        graph.replay()
    k, v = contents(fetched(cache, 0), 1)
    torch.testing.assert_close(k, ref.forward(v, torch.arange(20), ROPE), rtol=0, atol=2e-6)
    assert torch.equal(v, ref.exact(tokens[:, 1, 0]))


@pytest.mark.backends("cuda")
def test_a_graph_serves_any_subset_that_is_no_larger(device):
    k = torch.zeros(4, 1, 64, dtype=torch.float16, device=device)
    cache = KVCache(k, sequences=8, pages=32, page_size=4, kv_heads=1, head_dim=64)
    q, graph = torch.zeros_like(k), torch.cuda.CUDAGraph()
    cache.extend(1, sequences=range(4))
    with torch.cuda.graph(graph):
        cache.write(0, k, k)
        out = foveal.attention(q, **cache.step_args())
    cache.accept([[]] * 4)
    held, rng = [[] for _ in range(8)], random.Random(0)
    for _ in range(30):
        batch = rng.sample(range(8), rng.randint(1, 4))
        values = [rng.randrange(16) for _ in range(4)]
        k.copy_(torch.tensor(values)[:, None, None])
        cache.extend(1, sequences=batch)
        graph.replay()
        for sequence, value, found in zip(batch, values, out[:, 0, 0].tolist(), strict=False):
            held[sequence].append(value)
            assert found == pytest.approx(np.mean(held[sequence]), abs=0.02)


def test_a_refused_change_leaves_the_cache_as_it_was(device):
    k = ref.normal(2, 3, 1, 8, dtype=torch.float32, device=device)
    cache = KVCache(k, sequences=2, layers=2, pages=4, page_size=2, kv_heads=1, head_dim=8)
    cache.append([k, k], [k, k])
    cache.crop(1, 3)
    one, limited = k[:, :1], Rope([1], position_limit=3)
    cases = {
        "2 are needed, and 0 of 4 are free": lambda: cache.extend(2),
        "max_length is 8": lambda: cache.extend([6, 0]),
        "cannot add -1": lambda: cache.extend(-1),
        "counts has 1 entries": lambda: cache.extend([1]),
        "k has 1 layers": lambda: cache.append(one, one),
        "v has 1 heads of 4": lambda: cache.append([one, one], [one, one[..., :4]]),
        "counts differ": lambda: cache.append([one, one], [one, one], counts=[1, 0]),
        "a count for each sequence": lambda: cache.append([one[0]] * 2, [one[0]] * 2),
        "position is 3": lambda: cache.append([one, one], [one, one], rope=limited),
        "position is -1": lambda: cache.move(0, -1, limited),
        "end is 4": lambda: cache.move(0, 1, ROPE, end=4),
        "write must follow extend": lambda: cache.write(0, k, k),
        "no sequence 2": lambda: cache.fork(0, 2),
        "no sequence -1": lambda: cache.reorder([0, -1]),
        "length is 4": lambda: cache.crop(0, 4),
        "layer is 2": lambda: cache.attention_args(2),
        "layer is 0.5": lambda: cache.attention_args(0.5),
        "pages is 0": lambda: KVCache(k, pages=0, kv_heads=1, head_dim=8),
    }
    for message, call in cases.items():
        with pytest.raises((ValueError, MemoryError), match=message):
            call()
    assert cache.free_pages == 0
    for sequence in range(2):
        assert cache.next_position(sequence) == 3
        assert torch.equal(contents(fetched(cache, 1), sequence)[0], ref.exact(k[sequence]))
