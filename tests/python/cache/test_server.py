"""A simulated server on a KVCache, against plain lists of tokens."""

import random
import resource
from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

import foveal

SEQUENCES, PAGES, PAGE_SIZE, LAYERS = 12, 48, 4, 2
FREQUENCY = 0.01
ROPE = foveal.Rope([FREQUENCY])


@dataclass
class Request:
    """Each token is a number and a position. Layer n stores n + 1 times the number."""

    prompt: int
    last: int
    tokens: list[tuple[float, int]] = field(default_factory=list)

    def next_position(self):
        return self.tokens[-1][1] + 1 if self.tokens else 0


class Proposal(NamedTuple):
    tokens: list[tuple[float, int]]
    paths: list[list[int]]
    accepted: list[int]


class Server:
    def __init__(self, window=None, latent=False, dtype="float32"):
        self.random, self.events = random.Random(0), Counter()
        self.window, self.latent = window, latent
        self.tolerance = 1e-5 if dtype == "float32" else 0.02
        self.running, self.waiting = {}, []
        self.cache = foveal.KVCache(
            np.empty(0, dtype),
            sequences=SEQUENCES,
            pages=PAGES,
            page_size=PAGE_SIZE,
            layers=LAYERS,
            kv_heads=1,
            head_dim=2,
            v_dim=1,
            latent=latent,
        )

    def admit(self):
        """A request arrives, returns after pre-emption, or forks."""
        free = [sequence for sequence in range(SEQUENCES) if sequence not in self.running]
        if not free or self.random.random() < 0.6:
            return
        sequence = self.random.choice(free)
        if self.waiting:
            self.running[sequence] = self.waiting.pop(0)
        elif self.running and self.random.random() < 0.3:
            source = self.random.choice(list(self.running))
            self.cache.fork(source, sequence)
            parent = self.running[source]
            self.running[sequence] = replace(parent, tokens=list(parent.tokens))
            self.events["fork"] += 1
        else:
            prompt = self.random.randint(1, 30)
            self.running[sequence] = Request(prompt, prompt + self.random.randint(1, 40))
            self.events["arrival"] += 1

    def release(self, sequence):
        self.cache.free(sequence)
        return self.running.pop(sequence)

    def propose(self, request):
        """A chunk of a prompt, or a draft's tree: its tokens, and the path to each of them."""
        start, paths = request.next_position(), [[0]]
        is_prompt = start < request.prompt
        count = min(request.prompt - start, 9) if is_prompt else self.random.choice([1, 1, 4, 8])
        for node in range(1, count):
            paths.append([*(paths[-1] if is_prompt else self.random.choice(paths)), node])
        tokens = [(self.random.uniform(-1, 1), start + len(path) - 1) for path in paths]
        accepted = paths[-1] if is_prompt else self.random.choice(paths)
        self.events["draft with gaps"] += accepted[-1] >= len(accepted)
        return Proposal(tokens, paths, accepted)

    def step(self):
        self.admit()
        batch = self.random.sample(list(self.running), min(len(self.running), 4))
        proposals = [self.propose(self.running[sequence]) for sequence in batch]
        new = [token for proposal in proposals for token in proposal.tokens]
        numbers, positions = np.array(new).reshape(-1, 2).T
        counts = [len(proposal.tokens) for proposal in proposals]
        try:
            self.cache.extend(counts, sequences=batch, positions=positions.astype(int))
        except MemoryError:
            request = self.release(self.random.choice(list(self.running)))
            self.waiting.append(Request(max(request.prompt, len(request.tokens)), request.last))
            self.events["pre-emption"] += 1
            return
        assert self.cache.step_positions().tolist() == positions.tolist()
        for layer in range(LAYERS):
            k = np.zeros((len(new), 1, 2), np.float32)
            k[:, 0, 0] = (layer + 1) * numbers
            if self.latent:
                self.cache.write(layer, k)
            else:
                self.cache.write(layer, k, k[..., :1], rope=ROPE)
        self.check_attention(batch, proposals)

        self.cache.accept([proposal.accepted for proposal in proposals])
        for sequence, (tokens, _, path) in zip(batch, proposals, strict=True):
            request = self.running[sequence]
            request.tokens += [tokens[node] for node in path]
            if len(request.tokens) >= request.last:
                self.release(sequence)
        if self.window:
            self.cache.trim(self.window)
        self.check_contents()

    def check_attention(self, batch, proposals):
        """With queries of 0, each row is the mean of the values that it admits."""
        expected, tree = [], []
        for sequence, (tokens, paths, _) in zip(batch, proposals, strict=True):
            earlier = self.running[sequence].tokens
            for node, path in enumerate(paths):
                first = len(earlier) + node - (self.window or 1000)
                seen = earlier[max(first, 0) :]
                seen += [tokens[one] for one in path if len(earlier) + one >= first]
                expected.append(LAYERS * sum(number for number, _ in seen) / len(seen))
                tree.append([one in path for one in range(9)])
        q, args = np.zeros((len(expected), 1, 2), np.float32), self.cache.step_args(LAYERS - 1)
        tree = np.array(tree, bool).reshape(-1, 9)[:, : args["max_seqlen_q"]]
        out = foveal.attention(q, **args, draft_mask=tree, window=(self.window, None))
        assert np.abs(out.ravel() - expected).max(initial=0) < self.tolerance

    def check_contents(self):
        layer = self.random.randrange(LAYERS)
        args, held = self.cache.attention_args(layer), set()
        for sequence in range(SEQUENCES):
            request = self.running.get(sequence, Request(0, 0))
            length = len(request.tokens)
            if self.window and length > self.window:
                length -= (length - self.window) // PAGE_SIZE * PAGE_SIZE
            assert self.cache.length(sequence) == args["kv_lens"][sequence] == length
            assert self.cache.next_position(sequence) == request.next_position()
            pages = args["page_table"][sequence, : -(-length // PAGE_SIZE)]
            held.update(pages.tolist())
            if length == 0:
                continue
            keys = args["k"][pages].astype(np.float32)
            if "k_scale" in args:
                keys *= args["k_scale"][pages][..., None]
            numbers, positions = np.array(request.tokens[-length:]).T
            turns = 1 if self.latent else np.exp(1j * FREQUENCY * positions)
            error = keys.view(np.complex64).ravel()[:length] - (layer + 1) * numbers * turns
            assert np.abs(error).max() < self.tolerance
        assert self.cache.free_pages == PAGES - len(held)

    def run(self, steps):
        for _ in range(steps):
            self.step()
        assert all(self.events[name] for name in ("arrival", "fork", "draft with gaps"))
        assert self.events["pre-emption"]


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


@pytest.mark.parametrize(
    "options",
    [{}, {"window": 18}, {"latent": True}, {"latent": True, "dtype": "int8"}, {"dtype": "int8"}],
    ids=str,
)
def test_a_server_matches_plain_lists(options):
    Server(**options).run(500)


@pytest.mark.full
def test_a_server_runs_long_in_flat_memory():
    server = Server(window=18)
    server.run(20_000)
    before = resident_bytes()
    server.run(80_000)
    assert resident_bytes() - before < 1 << 20


def many_sequences():
    like = np.empty(0, np.float16)
    return foveal.KVCache(like, sequences=2048, pages=131072, kv_heads=1, head_dim=16)


def test_the_default_page_table_is_far_smaller_than_the_pool():
    before = resident_bytes()
    args = many_sequences().attention_args()
    pool = args["k"].nbytes + args["v"].nbytes
    assert pool == 128 << 20 and args["page_table"].nbytes <= pool // 16
    assert resident_bytes() - before < pool // 2


@pytest.mark.parametrize("sequences", [None, [2047, 5]])
def test_a_sequence_may_outgrow_the_first_table(sequences):
    cache, q = many_sequences(), np.zeros((2048, 1, 1, 16), np.float16)
    first = cache.attention_args()
    length = first["page_table"].shape[1] * 16

    def append(counts, value):
        tokens = np.full((sum(counts.values()), 1, 16), value, np.float16)
        listed = [counts.get(sequence, 0) for sequence in sequences or range(2048)]
        cache.append(tokens, tokens, counts=listed, sequences=sequences)

    append({5: length}, 1)
    append({5: length, 2047: 40}, 3)
    out = foveal.attention(q, **cache.attention_args())[:, 0, 0, 0]
    assert (out[5], out[2047], np.count_nonzero(out)) == (2, 3, 2)
    step = foveal.attention(q[: len(sequences or q)], **cache.step_args(packed=False))
    assert step[:, 0, 0, 0].tolist() == out[sequences or slice(None)].tolist()
    with pytest.raises(ValueError, match=r"kv_lens\[5\]"):
        foveal.attention(q, **first)
    cache.free(5)
    assert foveal.attention(q, **first)[2047, 0, 0, 0] == 3


def test_a_new_pool_holds_no_leftovers(torch):
    for like in (np.empty(0, np.float32), torch.empty(0)):
        for _ in range(3):
            args = foveal.KVCache(like, pages=4, kv_heads=2, head_dim=8).attention_args()
            assert not args["k"].any() and not args["v"].any()
            args["k"][...] = args["v"][...] = 7
            del args


def test_a_refused_step_changes_nothing():
    k = np.ones((3, 1, 4), np.float32)
    cache = foveal.KVCache(k, sequences=3, pages=4, kv_heads=1, head_dim=4, v_dim=2, latent=True)
    cache.append(k, sequences=[2], positions=range(7, 10))
    cases = {
        "sequences lists 1 twice": lambda: cache.extend(1, sequences=[1, 1]),
        "no sequence 3": lambda: cache.extend(1, sequences=[3]),
        "counts has 2 entries": lambda: cache.extend([1, 1], sequences=[0]),
        "positions has 1 entries": lambda: cache.extend(2, sequences=[0], positions=[0]),
        "each of positions is": lambda: cache.extend(1, sequences=[0], positions=[2**62]),
        "paths has 2 entries": lambda: cache.accept([[0], [0]]),
        r"paths\[0\] must list": lambda: cache.accept([[1, 0]]),
        "some of the 3 tokens": lambda: cache.accept([[3]]),
        "each of paths is 0": lambda: cache.accept([0]),
        "window is 0": lambda: cache.trim(0),
        "stores only k": lambda: cache.write(0, k, k),
        "takes no rope": lambda: cache.write(0, k, rope=ROPE),
        "turn its values": lambda: cache.move(2, 1, ROPE),
        "latent cache's v_dim": lambda: foveal.KVCache(
            k, pages=1, kv_heads=1, head_dim=4, latent=True
        ),
    }
    for message, call in cases.items():
        with pytest.raises((TypeError, ValueError), match=message):
            call()
        assert cache.step_positions().tolist() == [7, 8, 9] and cache.free_pages == 3
    cache.free(0)
    for call in (cache.step_args, cache.step_positions, lambda: cache.accept([[0]])):
        with pytest.raises(ValueError, match="must follow extend"):
            call()
