"""What is particular to the Hopper matmul kernel: its clusters, its edges and its overlaps."""

import numpy as np
import pytest

import foveal
from support.arrays import BF16, F16, F32, normals
from support.backends import unwritten
from support.checks import SCHEDULES, check_matmul

pytestmark = pytest.mark.backends("hopper")


def build_with(backend, a, b, words, **options):
    """Options that force the first candidate whose variant has all the `words`."""
    for index, one in enumerate(backend.explain(a, b, **options).candidates):
        if all(word in one.variant for word in words):
            return {**options, "candidate": index}
    raise AssertionError(f"no candidate has {words}")


def by_columns(array):
    return array.mT.copy().mT


@pytest.mark.parametrize(
    ("tile", "words", "schedule"),
    [
        ((256, 256), ["2x1 multicast"], {**SCHEDULES[0], "compute_units": 4}),
        ((128, 400), ["2x2 multicast"], SCHEDULES[2]),
        ((256, 136), ["4x1 multicast", "second launch"], SCHEDULES[1]),
        ((256, 288), ["2x4 multicast"], SCHEDULES[0]),
        ((192, 72), ["split among 2"], {"schedule": "split_k"}),
    ],
    ids=["pair", "square", "column", "eight", "depth"],
)
def test_clusters_that_hang_over_the_edges(backend, tile, words, schedule):
    a, w = normals(BF16, (2, 264, 1096), (424, 1096))
    check_matmul(backend, a, w.T, plans=[build_with(backend, a, w.T, words, tile=tile, **schedule)])


@pytest.mark.parametrize(
    ("m", "n", "tile", "words"),
    [
        (5, 200, (8, 64), ["split among 5"]),
        (184, 1400, (192, 40), ["split among 3"]),
        (120, 1000, (128, 48), ["split among 5"]),
        (248, 808, (256, 56), ["4x1 multicast", "split among 2"]),
    ],
)
def test_a_cluster_that_splits_k(backend, m, n, tile, words):
    a, w = normals(BF16, (m, 4168), (n, 4168))
    plan = build_with(backend, a, w.T, words, tile=tile, schedule="split_k")
    check_matmul(backend, a, w.T, plans=[plan])


@pytest.mark.parametrize("tile", [(128, 232), (192, 104), (88, 256)], ids=str)
@pytest.mark.parametrize("lay_out", [np.array, by_columns], ids=["rows", "columns"])
@pytest.mark.parametrize("dtype", [BF16, F32], ids=["bf16", "f32"])
def test_boxes_of_a_workers_first_and_last_tiles(backend, tile, lay_out, dtype):
    a, w = normals(BF16, (392, 840), (776, 840))
    out = lay_out(unwritten((392, 776), dtype))
    check_matmul(backend, a, w.T, out=out, tile=tile, schedule="data_parallel", compute_units=5)


@pytest.mark.parametrize("k", [0, 72, 520])
@pytest.mark.parametrize("lay_out", [np.array, by_columns], ids=["rows", "columns"])
def test_a_block_holds_boxes_from_one_tile_to_the_next(backend, k, lay_out):
    a, b, bias = normals(F16, (392, k), (k, 776), (776,))
    out = lay_out(unwritten((392, 776), F16))
    check_matmul(backend, a, b, bias=bias, out=out, tile=(128, 256), compute_units=1)


@pytest.mark.parametrize(
    ("tile", "k"), [((128, 256), 72), ((256, 104), 520), ((200, 192), 0), ((256, 400), 1096)]
)
@pytest.mark.parametrize("lay_out", [np.array, by_columns], ids=["rows", "columns"])
def test_c_follows_each_tile_through_the_stages(backend, tile, k, lay_out):
    a, b, c, bias = normals(BF16, (2, 392, k), (k, 776), (392, 776), (776,))
    terms = {"c": lay_out(c), "beta": -3.0, "bias": bias, "alpha": 0.1}
    check_matmul(backend, a, b, **terms, tile=tile, schedule="data_parallel", compute_units=5)


@pytest.mark.parametrize(
    ("tile", "words"),
    [
        ((128, 120), ["128x240x64"]),
        ((256, 104), ["128x208x64", "2x1 multicast"]),
        ((64, 24), ["64x48x"]),
        ((152, 128), ["256x152x64 transposed"]),
        ((24, 128), ["256x24x64 transposed"]),
        ((8, 32), ["64x8x256 transposed"]),
        ((72, 96), ["192x72x64 transposed"]),
    ],
    ids=str,
)
@pytest.mark.parametrize("schedule", [SCHEDULES[0], SCHEDULES[2]], ids=lambda s: s["schedule"])
def test_swiglu_pairs_the_halves_in_each_kind_of_tile(backend, tile, words, schedule):
    a, w, bias = normals(BF16, (2, 300, 2120), (896, 2120), (896,))
    terms = {"bias": bias, "alpha": 0.03, "activation": "swiglu"}
    plan = build_with(backend, a, w.T, words, tile=tile, compute_units=12, **schedule, **terms)
    check_matmul(backend, a, w.T, **plan)


def test_swiglu_pairs_the_halves_in_the_widest_tile(backend):
    """Stream-K offers only its two best builds, and this is not among them."""
    test_swiglu_pairs_the_halves_in_each_kind_of_tile(
        backend, (128, 128), ["128x256x64"], SCHEDULES[0]
    )


@pytest.mark.parametrize("activation", ["relu", "gelu", "gelu_tanh", "silu"])
@pytest.mark.parametrize("schedule", SCHEDULES, ids=lambda s: s["schedule"])
def test_an_activation_follows_c(backend, activation, schedule):
    a, w, c = normals(F16, (136, 1096), (264, 1096), (136, 264))
    terms = {"c": c, "beta": 0.5, "alpha": 0.03, "activation": activation, **schedule}
    assert backend.explain(a, w.T, **terms).candidates[0].kernel == "hopper_matmul"
    check_matmul(backend, a, w.T, **terms)


@pytest.mark.parametrize("n", [129, 136])
def test_the_padding_after_a_row_is_not_written(backend, n):
    a, w = normals(BF16, (128, 64), (n, 64))
    padded = np.ones((128, 144), BF16)
    check_matmul(backend, a, w.T, out=padded[:, :n], tile=(128, 144))
    assert (padded[:, n:] == 1).all()


def test_broadcast_rows_are_read_in_place(backend):
    row, column = normals(BF16, (1, 200), (200, 1))
    a, b = np.broadcast_to(row, (136, 200)), np.broadcast_to(column, (200, 72))
    assert not backend.explain(a, b).copies
    check_matmul(backend, a, b)


@pytest.mark.parametrize("schedule", SCHEDULES, ids=lambda s: s["schedule"])
def test_a_launch_sees_what_the_one_before_it_wrote(torch, backend, schedule):
    """Each launch prefetches its operands while the one that writes them is still running."""
    size, launches = 512, 64
    shift = torch.eye(size, dtype=torch.bfloat16, device=backend.device).roll(1, 1)
    start = torch.randn(size, size, dtype=torch.bfloat16, device=backend.device)
    x, y = start.clone(), torch.empty_like(start)
    foveal.matmul(x, shift, out=y, **schedule)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        for _ in range(launches):
            x, y = foveal.matmul(x, shift, out=y, **schedule), x
    graph.replay()
    assert torch.equal(x, start.roll(launches, 1))
