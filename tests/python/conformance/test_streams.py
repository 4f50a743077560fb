"""Threads, streams and CUDA graphs, with torch tensors."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import foveal
from support import reference
from support.arrays import F16, normals

with_graphs = pytest.mark.backends("hopper", "cuda", "hip")
PHASES = pytest.mark.parametrize("q_len", [200, 1], ids=["prefill", "decode"])


@pytest.fixture
def tensors(gpu_torch, backend):
    def make(*shapes, seed=0):
        return [
            gpu_torch.from_numpy(x).to(backend.torch_device)
            for x in normals(F16, *shapes, seed=seed)
        ]

    return make


def on_host(*tensors):
    return [tensor.cpu().numpy() for tensor in tensors]


def capture(torch, function):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=torch.cuda.Stream()):
        result = function()
    return graph, result


@with_graphs
@PHASES
@pytest.mark.parametrize("schedule", ["auto", "stream_k"])
def test_a_graph_reads_the_new_queries(torch, backend, tensors, schedule, q_len):
    q, new_q, k, v = tensors(*[(2, q_len, 4, 64)] * 2, *[(2, 1500, 2, 64)] * 2)
    options = {"causal": True, "schedule": schedule, "backend": backend.name}
    expected = foveal.attention(new_q, k, v, **options)
    graph, out = capture(torch, lambda: foveal.attention(q, k, v, **options))
    graph.replay()
    q.copy_(new_q)
    for _ in range(3):
        out.zero_()
        graph.replay()
        assert torch.equal(out, expected)


@with_graphs
@PHASES
def test_a_graph_follows_growing_lengths(torch, backend, tensors, q_len):
    """The first call is the captured one."""
    q, k, v = tensors((2, q_len, 8, 128), *[(2, 4096, 2, 128)] * 2)
    lengths = torch.full((2,), 128, dtype=torch.int32, device=backend.torch_device)
    options = {"kv_lens": lengths, "return_lse": True, "backend": backend.name}
    graph, results = capture(torch, lambda: foveal.attention(q, k, v, causal=True, **options))
    for length in (128, 257, 4096, 0):
        lengths.fill_(length)
        graph.replay()
        expected = reference.attention(*on_host(q, k, v), causal=True, kv_lens=[length] * 2)
        reference.assert_attention_close(on_host(*results), expected, F16)


@with_graphs
def test_work_is_queued_on_the_current_stream(torch, backend, tensors):
    q, k, v = tensors(*[(1, 256, 2, 64)] * 3)
    expected = foveal.attention(q, k, v, backend=backend.name)
    late_q = torch.zeros_like(q)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(20_000_000)
        late_q.copy_(q)
        assert torch.equal(foveal.attention(late_q, k, v, backend=backend.name), expected)


@pytest.mark.backends("cpu", "hopper", "cuda", "hip")
def test_a_call_from_a_new_thread(torch, backend, tensors):
    q, k, v = tensors(*[(1, 300, 2, 64)] * 3)
    with ThreadPoolExecutor(1) as thread:
        out = torch.empty_like(q)
        thread.submit(foveal.attention, q, k, v, out=out, backend=backend.name).result()
    assert torch.equal(out, foveal.attention(q, k, v, backend=backend.name))


@with_graphs
def test_tensors_on_another_gpu(torch, backend, tensors):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    arrays = tensors(*[(1, 300, 2, 64)] * 3)
    out = foveal.attention(*(array.to("cuda:1") for array in arrays), backend=backend.name)
    assert torch.cuda.current_device() == 0
    assert torch.equal(out.to("cuda:0"), foveal.attention(*arrays, backend=backend.name))


@with_graphs
@pytest.mark.parametrize("crowded", [False, True], ids=["alone", "crowded"])
def test_stream_k_on_two_streams(torch, backend, tensors, crowded):
    pairs = [tensors((384, 16384), (384, 16384), seed=seed) for seed in range(2)]
    options = {"alpha": 1 / 128, "schedule": "stream_k", "backend": backend.name}
    serial = [foveal.matmul(a, w.T, **options) for a, w in pairs]
    outs = torch.empty(2, 100, 384, 384, dtype=torch.float16, device=backend.torch_device)
    large = torch.ones(8192, 8192, dtype=torch.float16, device=backend.torch_device)
    most_units = foveal.device_model(backend.device).compute_units * 7 // 8
    streams = [torch.cuda.Stream() for _ in range(3)]
    for _ in range(3 if crowded else 100):
        outs.zero_()
        torch.cuda.synchronize()
        with torch.cuda.stream(streams[2]):
            for _ in range(4 * crowded):
                foveal.matmul(large, large.T, compute_units=most_units, backend=backend.name)
        for index in range(100):
            for (a, w), stream, out in zip(pairs, streams, outs, strict=False):
                with torch.cuda.stream(stream):
                    foveal.matmul(a, w.T, out=out[index], **options)
        torch.cuda.synchronize()
        assert (outs == torch.stack(serial)[:, None]).all()


@pytest.mark.backends("cpu")
def test_stream_k_from_two_threads(backend):
    def repeat(seed):
        a, w = normals(F16, (96, 4096), (96, 4096), seed=seed)
        outs = [foveal.matmul(a, w.T, schedule="stream_k", compute_units=7) for _ in range(50)]
        reference.assert_close(outs[0], reference.matmul(a, w.T), F16)
        for out in outs:
            reference.assert_same_bits(out, outs[0])

    with ThreadPoolExecutor(2) as threads:
        list(threads.map(repeat, range(2)))
