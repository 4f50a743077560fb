"""`foveal fuse` on files: external weights, broken inputs, and --check."""

import os
import shutil
import subprocess
import sys

import numpy as np
import onnx
import onnx.parser
import pytest

import foveal.onnx
from foveal._cli import main
from onnx_pass.harness import TARGETS, assert_same, count, random_feed, session

MODEL = """<ir_version: 10, opset_import: ["": 17]>
g (float[batch,2,length,8] q, float[batch,2,8,length] k, float[batch,2,length,8] v)
  => (float[batch,2,length,8] y) {
    s = MatMul(q, k) z = Mul(s, scale) p = Softmax(z) a = MatMul(p, v) y = MatMul(a, weight)
}"""


def write_model(path, external=False, seed=0):
    model = onnx.parser.parse_model(MODEL)
    weight = np.random.default_rng(seed).standard_normal((8, 8), np.float32)
    for name, array in ("scale", np.array(0.5, np.float32)), ("weight", weight):
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    path.parent.mkdir(exist_ok=True)
    onnx.save(model, path, save_as_external_data=external, location="weights", size_threshold=0)
    return path


def set_external(path, **entries):
    model = onnx.load(path, load_external_data=False)
    for entry in model.graph.initializer[-1].external_data:
        entry.value = str(entries.get(entry.key, entry.value))
    path.write_bytes(model.SerializeToString())


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def run(*arguments):
    return main(["fuse", *map(str, arguments)])


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("external", [False, True])
def test_fuses_and_checks(tmp_path, capsys, target, external):
    source, output = write_model(tmp_path / "in" / "m.onnx", external), tmp_path / "out.onnx"
    before = contents(source.parent)
    assert run(source, "-o", output, "--target", target, "--check", "--size", "length=11") == 0
    first, agreement, last = capsys.readouterr().out.splitlines()
    assert first == "fused Softmax 'p': scale 0.5" + "; Attention needs a copy of k" * (
        target == "onnx"
    )
    assert agreement.startswith("the outputs agree")
    assert last.endswith("1 fused, 0 left")
    assert contents(source.parent) == before
    model = onnx.load(source)
    source.parent.rename(tmp_path / "moved")
    assert_same(model, output, random_feed(model, batch=2, length=3))


def test_running_again_makes_no_second_copy_of_the_weights(tmp_path):
    source, output = write_model(tmp_path / "in" / "m.onnx", external=True), tmp_path / "out.onnx"
    for _ in range(3):
        assert run(source, "-o", output) == 0
        assert len(list(tmp_path.glob("*out*"))) == 2
        assert count(onnx.load(output), "Attention") == 1


@pytest.mark.parametrize("second", ["the same", "other weights", "inner weights", "the copy"])
@pytest.mark.parametrize("folder", [".", "in"])
def test_no_run_deletes_or_changes_a_file_but_its_output(tmp_path, second, folder):
    source = write_model(tmp_path / "in" / "m.onnx", external=True)
    output, copy = tmp_path / folder / "out.onnx", tmp_path / folder / "copy.onnx"
    assert run(source, "-o", output) == 0
    shutil.copy(output, copy)
    (output.parent / "out.onnx.1.data").write_text("another's")
    if second.endswith("weights"):
        source = write_model(tmp_path / "new" / "m.onnx", second == "other weights", seed=1)
    before = contents(tmp_path)
    del before[output]
    assert run(copy if second == "the copy" else source, "-o", output) == 0
    assert before.items() <= contents(tmp_path).items()
    model = onnx.load(source)
    assert_same(model, output, random_feed(model, batch=2, length=3))


def test_weights_that_the_output_no_longer_uses_are_named(tmp_path, capsys):
    for seed in 0, 1:
        source = write_model(tmp_path / str(seed) / "m.onnx", external=True, seed=seed)
        assert run(source, "-o", tmp_path / "out.onnx") == 0
    assert f"kept {tmp_path / 'out.onnx.data'}" in capsys.readouterr().out


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("holder", ["initializer", "constant"])
@pytest.mark.parametrize(
    "entries", [{"offset": 64}, {}, {"offset": 64, "length": 0}, {"offset": 64, "checksum": "0"}]
)
def test_external_data_with_no_length(tmp_path, target, holder, entries):
    source, output = write_model(tmp_path / "in" / "m.onnx"), tmp_path / "out.onnx"
    whole, model = onnx.load(source), onnx.load(source)
    for tensor in model.graph.initializer:
        path = source.parent / "parts" / tensor.name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(b"\xff" * entries.get("offset", 0) + tensor.raw_data + b"\xff" * 100)
        tensor.ClearField("raw_data")
        tensor.data_location = onnx.TensorProto.EXTERNAL
        for key, value in {"location": f"./parts/{tensor.name}", **entries}.items():
            tensor.external_data.add(key=key, value=str(value))
    while holder == "constant" and model.graph.initializer:
        tensor = model.graph.initializer.pop()
        node = onnx.helper.make_node("Constant", [], [tensor.name], value=tensor)
        model.graph.node.insert(0, node)
    source.write_bytes(model.SerializeToString())
    assert run(source, "-o", output, "--target", target) == 0
    assert count(onnx.load(output), "Attention") == 1
    assert_same(whole, output, random_feed(whole, batch=2, length=3))


def test_check_takes_given_inputs_and_a_failure_writes_nothing(tmp_path, capsys, monkeypatch):
    source = write_model(tmp_path / "m.onnx", external=True)
    np.savez(tmp_path / "inputs.npz", q=np.ones((3, 2, 5, 8), np.float32))
    arguments = source, "-o", tmp_path / "out.onnx", "--check", "--inputs", tmp_path / "inputs.npz"
    assert run(*arguments) == 0
    before = contents(tmp_path)
    monkeypatch.setattr("foveal.onnx._chains.Folded.factor", 2.0)
    assert run(*arguments) == 1
    assert "the fused model changes 'y'" in capsys.readouterr().err
    assert contents(tmp_path) == before


def link_out_of_the_folder(path):
    (path.parent / "link").symlink_to(path.parent.parent / "other")
    set_external(path, location="link")


def edit(change):
    def damage(path):
        model = onnx.load(path, load_external_data=False)
        change(model)
        path.write_bytes(model.SerializeToString())

    return damage


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:50]), "not an ONNX model"),
        (lambda path: path.write_text("hello"), "not an ONNX model"),
        (lambda path: path.write_bytes(b""), "no whole ONNX model"),
        (lambda path: path.unlink(), "No such file"),
        (lambda path: set_external(path, location="../other"), "outside the model's folder"),
        (lambda path: set_external(path, location=path.parent / "weights"), "outside the model's"),
        (link_out_of_the_folder, "outside the model's folder"),
        (lambda path: set_external(path, location="gone"), "is missing"),
        (lambda path: set_external(path, offset=1 << 40), "bytes, not the"),
        (lambda path: set_external(path, length=100), "its shape needs 256"),
        (lambda path: set_external(path, length="many"), "is no number"),
        (edit(lambda model: model.graph.node.pop(0)), "nothing defines 's'"),
        (edit(lambda model: model.graph.node[0].input.append("y")), "malformed"),
        (edit(lambda model: setattr(model.opset_import[0], "version", 9)), "11 or later"),
    ],
)
def test_a_broken_input_gets_a_clear_error(tmp_path, capsys, damage, message):
    source = write_model(tmp_path / "in" / "m.onnx", external=True)
    (tmp_path / "other").write_bytes(bytes(1000))
    damage(source)
    before = contents(tmp_path)
    assert run(source, "-o", tmp_path / "out.onnx") == 2
    assert message in capsys.readouterr().err
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-o", "m.onnx"], "would overwrite the input"),
        (["-o", "weights"], "would overwrite the input"),
        (["-o", "out.onnx", "--size", "length=3"], "need --check"),
        (["-o", "out.onnx", "--check", "--size", "width=3"], "no axis 'width'"),
        (["-o", "out.onnx", "--check", "--inputs", "weights"], "numpy.savez"),
    ],
)
def test_bad_arguments(tmp_path, capsys, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    write_model(tmp_path / "m.onnx", external=True)
    before = contents(tmp_path)
    assert run("m.onnx", *arguments) == 2
    assert message in capsys.readouterr().err
    assert contents(tmp_path) == before


def test_bad_arguments_in_python(tmp_path):
    source = write_model(tmp_path / "m.onnx")
    os.mkfifo(tmp_path / "pipe")
    for name in ("nowhere/out.onnx", "pipe", "."):
        with pytest.raises(ValueError, match="must be a file in a folder that exists"):
            foveal.onnx.fuse_file(source, tmp_path / name)
    with pytest.raises(TypeError, match=r"model must be an onnx\.ModelProto"):
        foveal.onnx.fuse("m.onnx")
    with pytest.raises(ValueError, match="target must be 'onnx' or 'foveal'"):
        foveal.onnx.fuse(onnx.parser.parse_model(MODEL), "cuda")


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("megabytes", [1, pytest.param(1024, marks=pytest.mark.full)])
def test_external_weights_are_copied_and_never_loaded(tmp_path, target, megabytes):
    source, output = write_model(tmp_path / "in" / "m.onnx"), tmp_path / "out" / "fused.onnx"
    model, rows = onnx.load(source), megabytes << 15
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.array([0, -1]), "ends"))
    for number in range(3):
        with (source.parent / f"w{number}").open("wb") as file:  # Sparse, but for its ends.
            for offset in 0, (rows - 1) * 32:
                file.seek(offset)
                file.write(np.full(8, number + 1 + offset, np.float32).tobytes())
        weight = model.graph.initializer.add(name=f"w{number}", data_type=1, dims=[rows, 8])
        weight.data_location = onnx.TensorProto.EXTERNAL
        weight.external_data.add(key="location", value=f"w{number}")
        model.graph.node.append(
            onnx.helper.make_node("Gather", [weight.name, "ends"], [f"y{number}"])
        )
        model.graph.output.append(onnx.helper.make_tensor_value_info(f"y{number}", 1, [2, 8]))
    source.write_bytes(model.SerializeToString())
    output.parent.mkdir()

    if megabytes == 1:
        assert run(source, "-o", output, "--target", target) == 0
    else:
        assert peak_bytes("fuse", source, "-o", output, "--target", target) < 300 << 20
    fused = onnx.load(output, load_external_data=False)
    assert count(fused, "Attention") == 1
    assert sum(bool(tensor.external_data) for tensor in fused.graph.initializer) == 3
    feed = random_feed(model, batch=1, length=3)
    actual, expected = (session(path, optimise=False).run(None, feed) for path in (output, source))
    np.testing.assert_allclose(actual[0], expected[0], atol=1e-4)
    np.testing.assert_array_equal(actual[1:], expected[1:])
    output.with_name("fused.onnx.data").unlink()


def peak_bytes(*arguments):
    program = f"""from foveal._cli import main
assert main({list(map(os.fspath, arguments))}) == 0
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])"""
    done = subprocess.run(
        [sys.executable, "-c", program], check=True, capture_output=True, text=True
    )
    return int(done.stdout.split()[-1]) << 10
