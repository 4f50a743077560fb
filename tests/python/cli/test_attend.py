import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import load_file, save, save_file

import foveal
from foveal._cli import main
from support import reference

TEXT = (
    "The fovea is a small pit at the centre of the retina, where the cones are packed tightest. "
    "It covers about two degrees of the visual field, so the eyes must move several times a second "
    "to bring each part of a scene onto it. What lies outside is seen only coarsely. "
) * 6


@pytest.fixture
def arrays():
    rng = np.random.default_rng(0)
    sizes = {"q": (2, 4, 9, 16), "k": (2, 2, 30, 16), "v": (2, 2, 30, 8), "sinks": (4,)}
    made = {name: rng.standard_normal(size, np.float32) for name, size in sizes.items()}
    return made | {"kv_lens": np.array([30, 11], np.int32)}


@pytest.fixture
def attend(tmp_path):
    def run(arrays, *flags):
        save_file(arrays, tmp_path / "in.safetensors")
        files = [str(tmp_path / "in.safetensors"), "-o", str(tmp_path / "out.safetensors")]
        return main(["attend", *files, "--device=cpu", "--layout=bhsd", *flags])

    return run


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("--causal --scale 0.5", {"causal": True, "scale": 0.5}),
        ("--causal-top-left --softcap 2", {"causal": "top_left", "softcap": 2}),
        ("--window 3 none --q-offset 5", {"window": (3, None), "q_offset": 5}),
        ("--causal --chunk 4", {"causal": True, "chunk": 4}),
        ("--schedule split_k --splits 2", {"schedule": "split_k", "splits": 2}),
    ],
)
def test_flags_and_arrays_reach_attention(attend, arrays, tmp_path, flags, options):
    assert attend(arrays, "--lse", *flags.split()) == 0
    out, lse = foveal.attention(**arrays, layout="bhsd", return_lse=True, **options)
    np.testing.assert_equal(load_file(tmp_path / "out.safetensors"), {"out": out, "lse": lse})


def test_a_tree_of_drafts_after_a_shared_prefix(attend, arrays, tmp_path, capsys):
    arrays |= {"page_table": np.array([[1], [1]]), "draft_mask": np.stack([np.eye(9) > 0] * 2)}
    assert attend(arrays, "--shared-prefix=30") == 0
    expected = reference.attention(**arrays, layout="bhsd")[0]
    reference.assert_close(load_file(tmp_path / "out.safetensors")["out"], expected, np.float32)
    assert attend(arrays | {"page_table": np.array([[0], [1]])}, "--shared-prefix=30") == 2
    assert "shared_prefix" in capsys.readouterr().err


def test_tokens_that_no_sequence_owns_are_written_as_zeros(tmp_path):
    x, bounds = np.full((4096, 2, 16), 7, np.float32), np.array([0, 4])
    save_file(
        dict.fromkeys("qkv", x) | {"cu_seqlens_q": bounds, "cu_seqlens_k": bounds}, tmp_path / "in"
    )
    assert (
        main(["attend", str(tmp_path / "in"), "-o", str(tmp_path / "out"), "--device=cpu", "--lse"])
        == 0
    )
    written = load_file(tmp_path / "out")
    assert np.allclose(written["out"][:4], 7) and not written["out"][4:].any()
    assert np.isneginf(written["lse"][:, 4:]).all()


def test_inputs_are_converted_on_request(attend, arrays, tmp_path):
    assert attend(arrays, "--dtype=bf16") == 0
    rounded = arrays | {name: arrays[name].astype(ml_dtypes.bfloat16) for name in "qkv"}
    out = load_file(tmp_path / "out.safetensors")["out"]
    assert out.dtype == ml_dtypes.bfloat16
    assert out.tobytes() == foveal.attention(**rounded, layout="bhsd").tobytes()


def test_a_conversion_that_would_overflow_is_refused(attend, arrays, capsys):
    assert attend(arrays | {"v": arrays["v"] * 1e6}, "--dtype=f16") == 2
    assert "v holds values that are too large for --dtype f16" in capsys.readouterr().err


@pytest.mark.backends("cuda")
def test_on_a_gpu(backend, attend, arrays, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("FOVEAL_CHECK", "")  # So that it is as before, once the command has set it.
    monkeypatch.delenv("FOVEAL_CHECK")
    assert attend(arrays, "--device=cuda", "--dtype=bf16") == 0
    rounded = arrays | {name: arrays[name].astype(ml_dtypes.bfloat16) for name in "qkv"}
    out = load_file(tmp_path / "out.safetensors")["out"]
    reference.assert_close(out, reference.attention(**rounded, layout="bhsd")[0], out.dtype)
    assert attend(arrays | {"kv_lens": np.array([31, 1])}, "--device=cuda", "--dtype=bf16") == 2
    assert "kv_lens[0] is 31" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"v": None}, "has no v; it holds k, kv_lens, q, sinks"),
        ({"Query": np.zeros(1, np.float32)}, "two arrays for q"),
        ({"mask": np.zeros(1, np.uint16)}, "mask is U16"),
        ({"kv_lens": np.array([31, 1], np.int32)}, "kv_lens"),
    ],
)
def test_a_bad_file_is_named_and_nothing_is_lost(attend, arrays, tmp_path, capsys, change, cause):
    (tmp_path / "out.safetensors").write_text("earlier")
    assert attend({name: a for name, a in (arrays | change).items() if a is not None}) == 2
    assert cause in capsys.readouterr().err
    assert (tmp_path / "out.safetensors").read_text() == "earlier"


def test_the_input_must_be_whole_and_is_never_replaced(arrays, tmp_path, capsys):
    path = tmp_path / "in.safetensors"
    save_file(arrays, path)
    assert main(["attend", str(path), "-o", str(path)]) == 2
    assert "--output would overwrite the input" in capsys.readouterr().err
    path.write_bytes(path.read_bytes()[:-9])
    assert main(["attend", str(path), "-o", str(tmp_path / "out")]) == 2
    assert "not a whole safetensors file" in capsys.readouterr().err


def test_the_input_is_held_once(tmp_path):
    k = np.zeros((1, 1 << 17, 1, 64), np.float32)
    save_file({"q": k[:, :1], "k": k, "v": k, "unused": k}, tmp_path / "in")
    script = """if True:
        import re
        from foveal._cli import attend, main
        def peak():
            return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
        before = peak()
        assert main("attend in -o out --device=cpu".split()) == 0
        print(peak() - before)"""
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path)
    assert int(printed.split()[-1]) * 1024 < 1.5 * 2 * k.nbytes


def test_the_input_may_be_a_pipe(arrays, tmp_path):
    line = "-m foveal attend /dev/stdin -o out --device=cpu --layout=bhsd"
    subprocess.run([sys.executable, *line.split()], input=save(arrays), cwd=tmp_path, check=True)
    expected = foveal.attention(**arrays, layout="bhsd")
    np.testing.assert_equal(load_file(tmp_path / "out"), {"out": expected})


@pytest.fixture(scope="module")
def captured_layers():
    """Each layer's q, k and v on real text, and the model's own attention output."""
    torch = pytest.importorskip("torch")
    transformers = pytest.importorskip("transformers")
    from transformers.integrations.sdpa_attention import sdpa_attention_forward

    layers = []

    def capture(module, q, k, v, *args, **kwargs):
        out, weights = sdpa_attention_forward(module, q, k, v, *args, **kwargs)
        layers.append([t.contiguous().numpy() for t in (q, k, v, out.transpose(1, 2))])
        return out, weights

    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    transformers.AttentionInterface.register("capture", capture)
    model = transformers.AutoModel.from_pretrained(
        name, dtype=torch.float32, attn_implementation="capture"
    )
    with torch.no_grad():
        model(**transformers.AutoTokenizer.from_pretrained(name)(TEXT, return_tensors="pt"))
    return layers


@pytest.mark.download
@pytest.mark.backends("cpu", "hopper")
@pytest.mark.parametrize(("dtype", "tolerance"), [("f32", 1e-5), ("f16", 3e-3)])
def test_a_pretrained_models_layers_match(backend, captured_layers, tmp_path, dtype, tolerance):
    if dtype == "f32" and backend.wide != np.float32:
        pytest.skip("Hopper's own kernels take no float32")
    assert len(captured_layers) == 30
    for q, k, v, expected in captured_layers[:: 1 if dtype == "f32" else 7]:
        save_file({"q": q, "k": k, "v": v}, tmp_path / "in")
        line = f"attend in -o out --causal --layout bhsd --backend {backend.name} --dtype {dtype}"
        subprocess.run([sys.executable, "-m", "foveal", *line.split()], cwd=tmp_path, check=True)
        error = load_file(tmp_path / "out")["out"] - expected
        assert np.linalg.norm(error) / np.linalg.norm(expected) < tolerance
