import json
from xml.etree import ElementTree

import pytest

import foveal
from foveal._cli import main
from foveal.bench import _lanes, _layer, _race
from foveal.bench._shape_files import read_shapes
from foveal.bench._shapes import AttentionShape, LayerShape, MatmulShape, RopeShape
from support import backends
from support.exiting_peer import race_with_exits

SHAPES = """\
name,batch,heads,kv_heads,q_len,kv_len,head_dim,causal,window,softcap,bias,page_size,beams,kv_dtype,first_kv_len
chunk,2,4,2,40,90,64,1,,,,,,,
biased-window,1,2,2,50,50,64,1,9,,1,,,,
ragged-pages,3,4,1,1,30,64,,,20,,4,,e4m3,100
beams,4,4,2,1,70,64,,,,,,2,i8,
"""
SERVED = """\
name,batch,heads,kv_heads,q_len,kv_len,head_dim,v_dim,latent,causal,page_size,min_kv_len,prefill_seqs,prefill_q_len,prefill_kv_len
mixed,3,4,2,1,200,64,,,1,16,8,2,20,50
latent,2,4,1,2,90,576,512,1,1,64,,,,
"""


@pytest.fixture(params=[backends.case("cpu"), backends.case("cuda")])
def bench(request, tmp_path):
    if reason := backends.missing(request.param):
        pytest.skip(reason)

    def run(shapes, *flags):
        (tmp_path / "shapes.csv").write_text(shapes)
        files = ["--shapes", tmp_path / "shapes.csv", "--json", tmp_path / "out.json"]
        status = main(["bench", "--device", request.param, "--replays=1", *map(str, files), *flags])
        return status, json.loads((tmp_path / "out.json").read_text())

    return run


def test_every_kind_of_attention_is_checked_and_raced(bench, tmp_path, capsys):
    status, found = bench(SHAPES, "--plot", str(tmp_path / "plot.svg"))
    assert (status, found["format"], found["version"]) == (0, "foveal-bench", 2)
    assert all(0 < result["ours"]["error"] < 5e-3 for result in found["results"])
    assert all(result["peers"] for result in found["results"][:2])
    chunk = found["results"][0]
    assert chunk["speedup"] == chunk["peers"][chunk["best_peer"]]["us"] / chunk["ours"]["us"]
    assert found["suites"][0]["shapes"] >= 2
    assert "biased-window" in capsys.readouterr().out
    assert ElementTree.parse(tmp_path / "plot.svg").getroot().tag.endswith("svg")


def test_served_batches_are_checked(bench):
    status, found = bench(SERVED, "--peers", "none")
    assert status == 0
    assert [0 < result["ours"]["error"] < 5e-3 for result in found["results"]] == [True, True]


def test_gradients_are_checked_and_raced(bench):
    shapes = (
        "backward,heads,kv_heads,q_len,head_dim,causal,window\n1,4,2,70,64,1,\n1,2,,50,64,1,9\n"
    )
    status, found = bench(shapes)
    assert status == 0
    for result in found["results"]:
        assert result["operation"] == "backward" and result["peers"]
        assert 0 < result["ours"]["error"] < 1e-2
    assert found["results"][0]["flops"] == 10 * 4 * 64 * (70 * 71 // 2)


@pytest.mark.gpu
@pytest.mark.parametrize("regime", ["apart", "sustained", "burst"])
def test_each_regime_gives_a_time_above_the_limit(regime):
    if reason := backends.missing("cuda"):
        pytest.skip(reason)
    result = _race.race(MatmulShape(m=4096, n=4096, k=4096), peers=(), regime=regime)
    assert result.ours.us > result.limit_us


def test_a_layer_is_checked_with_our_kernels_and_with_torchs(monkeypatch):
    monkeypatch.setattr(_layer, "compiled", lambda function: function)
    sizes = {"hidden": 64, "intermediate": 96, "heads": 4, "kv_heads": 2, "head_dim": 16}
    for q_len in (1, 40):
        shape = LayerShape(batch=2, q_len=q_len, kv_len=40, dtype="f32", **sizes)
        result = _race.race(shape, device="cpu", replays=1)
        assert 0 < result.ours.error < 1e-5
        assert 0 < result.peers["sdpa"].error < 1e-5


def test_the_schedules_stand_side_by_side(bench):
    status, found = bench("batch,m,n,k\n2,40,48,600", "--schedules")
    assert status == 0
    assert set(found["results"][0]["schedules"]) == {"data_parallel", "split_k", "stream_k"}


def test_regret_compares_the_choice_with_the_best(bench):
    status, found = bench("m,n,k\n40,48,3000", "--regret", "--top=3")
    times = [candidate["us"] for candidate in found["results"][0]["candidates"]]
    assert (status, len(times)) == (0, 3)
    assert found["mean_regret"] == pytest.approx(times[0] / min(times) - 1)


def test_quantised_weights_and_experts_are_checked_and_raced():
    shapes = b"""a_dtype,b_dtype,a_scale,b_scale,m,n,k,experts
bf16,int4,none,64x1,2,32,256,0
bf16,int8,none,column,2,32,256,0
int8,int8,row,column,20,32,256,0
e4m3,e4m3,1x128,128x128,9,130,260,3
"""
    for shape in read_shapes(shapes, "s.csv"):
        result = _race.race(shape, device="cpu", peers=["torch", "onnxruntime"], replays=1)
        assert 0 < result.ours.error < 5e-3
        assert not result.skipped_peers
        assert bool(result.peers) == (shape.experts == 0)


def test_listed_keys_are_checked_and_counted():
    sizes = {"batch": 2, "heads": 4, "kv_heads": 1, "q_len": 30, "kv_len": 40, "head_dim": 32}
    shape = AttentionShape(**sizes, causal=True, top_k=16)
    assert 0 < _race.race(shape, device="cpu", replays=1).ours.error < 5e-3
    assert shape.flops == 2 * 4 * 64 * 2 * (11 + 12 + 13 + 14 + 15 + 25 * 16)


def test_a_wrong_result_is_not_timed(monkeypatch):
    right = foveal.matmul
    monkeypatch.setattr(foveal, "matmul", lambda a, b: right(a, b, alpha=1.02))
    result = _race.race(MatmulShape(m=8, n=8, k=64), device="cpu", peers=["torch"], replays=1)
    assert (result.ours, list(result.peers)) == (None, ["torch"])
    assert "against float64" in result.failures["foveal"]


def test_a_refused_shape_fails_the_run_and_keeps_the_others(bench):
    status, found = bench("heads,q_len,head_dim\n1,4,4096\n1,4,64", "--peers", "none")
    assert (status, [bool(result["ours"]) for result in found["results"]]) == (1, [False, True])


def test_a_library_that_exits_costs_only_its_own_time():
    shapes = [MatmulShape(m=m, n=8, k=64) for m in (1, 2)]
    first, second = _lanes.race_in_lanes(shapes, race_with_exits, race_with_exits, 1, lambda: None)
    assert first.skipped_peers == {"quitter": "its process ended with status 3"}
    assert (list(first.peers), first.failures) == (["torch"], {})
    assert second.ours.us > 0
    assert not second.skipped_peers


def test_a_peer_that_was_asked_for_and_cannot_run_is_named(bench, capsys):
    assert bench("m,n,k\n8,8,64", "--peers", "flex")[0] == 0
    assert "flex has no kernel" in capsys.readouterr().err


def test_ctrl_c_shows_what_was_measured(tmp_path, monkeypatch, capsys):
    (tmp_path / "shapes.csv").write_text("m,n,k\n8,8,64\n9,9,64")
    real = _race.race

    def race(shape, *arguments, **options):
        if shape.m == 9:
            raise KeyboardInterrupt
        return real(shape, *arguments, **options)

    monkeypatch.setattr(_race, "race", race)
    monkeypatch.chdir(tmp_path)
    assert main(["bench", "--device=cpu", "--replays=1", "--shapes=shapes.csv", "--json=o"]) == 130
    assert "8x8x64" in capsys.readouterr().out
    assert not (tmp_path / "o").exists()


def test_rope_is_checked_though_it_works_in_place():
    shape = RopeShape(tokens=50, heads=2, head_dim=16)
    result = _race.race(shape, device="cpu", peers=(), replays=1)
    assert 0 < result.ours.error < 5e-3
    assert list(result.yardsticks) == ["negate"]
