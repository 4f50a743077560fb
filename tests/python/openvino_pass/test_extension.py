"""Compiling and loading the extension, and the files that hold fused models."""

import io
import re
from pathlib import Path

import openvino as ov
import pytest

from foveal import _core
from foveal.integrations.openvino import _extension, library_path
from openvino_pass.graphs import EXACT, Reference, decoder, fused
from openvino_pass.test_states import SEARCH, follow

# `decoder(shapes=False)` in version 1. Every later release must still run it: never remake it.
VERSION_1 = Path(__file__).parents[1] / "formats/openvino_v1.xml"


@pytest.fixture
def core():
    core = ov.Core()
    core.add_extension(library_path())
    return core


def check_decoder(compiled):
    follow(compiled.create_infer_request(), Reference(), SEARCH[:4])


def test_a_saved_model_is_read_again(core, tmp_path):
    ov.save_model(fused(decoder()), tmp_path / "model.xml")
    check_decoder(core.compile_model(tmp_path / "model.xml", "CPU", EXACT))
    with pytest.raises(RuntimeError, match="Foveal"):
        ov.Core().read_model(tmp_path / "model.xml")


def test_a_compiled_model_is_exported_and_cached(core, tmp_path):
    model, config = fused(decoder()), EXACT | {"CACHE_DIR": str(tmp_path)}
    blob = io.BytesIO()
    core.compile_model(model, "CPU", config).export_model(blob)
    check_decoder(core.import_model(blob, "CPU", EXACT))
    cached = core.compile_model(model, "CPU", config)
    assert cached.get_property("LOADED_FROM_CACHE")
    check_decoder(cached)
    check_decoder(ov.Core().compile_model(model, "CPU", config))


def test_version_1_still_runs(core):
    check_decoder(core.compile_model(VERSION_1, "CPU", EXACT))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('<data version="1"', '<data version="2"', "version is 2; expected 1"),
        ("cache table", "table", "does not describe an attention"),
        ("cache table", "table cache", "cache and table must be"),
        (" marker", "", "inputs, but the node has"),
        (" marker", " sign", "unknown word sign"),
        ("out:Transpose=0,2,1,3", "out:Transpose=0,2,2,3", "not distinct axes"),
        ("out:Transpose=0,2,1,3", "out:Transpose=0,x", "malformed numbers"),
        ('length_axis="2"', 'length_axis="9"', "length_axis must be"),
    ],
)
def test_damaged_attributes_are_refused(core, old, new, message):
    text = VERSION_1.read_text()
    assert old in text
    with pytest.raises(RuntimeError, match=message):
        core.read_model(text.replace(old, new).encode(), VERSION_1.with_suffix(".bin").read_bytes())


def test_an_extension_for_another_release_is_refused(tmp_path):
    code = Path(library_path()).read_bytes()
    (runtime,) = set(re.findall(rb"libopenvino\.so\.\d+", code))
    (tmp_path / "other.so").write_bytes(code.replace(runtime, runtime[:-4] + b"2000"))
    with pytest.raises(RuntimeError, match=r"libopenvino\.so\.2000"):
        ov.Core().add_extension(str(tmp_path / "other.so"))


def test_the_extension_is_compiled_once_for_each_release(monkeypatch, tmp_path):
    builds = []

    def compile_nothing(arguments):
        builds.append(arguments)
        Path(arguments[-1]).touch()

    monkeypatch.setattr(_extension, "_compile", compile_nothing)
    monkeypatch.setattr(_core, "kernel_cache_status", lambda: {"folder": str(tmp_path / "new")})
    find = library_path.__wrapped__
    first = find()
    assert find() == first and len(builds) == 1
    monkeypatch.setattr(ov, "get_version", lambda: "2099.0")
    assert find() != first and len(builds) == 2
    assert len(list((tmp_path / "new").iterdir())) == 2
    assert (tmp_path / "new").stat().st_mode & 0o777 == 0o700

    monkeypatch.setattr(_core, "kernel_cache_status", lambda: {"folder": ""})
    assert Path(find()).parent.stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize(
    ("compiler", "message"), [("no-such-c++", "there is no no-such-c"), ("false", "false failed")]
)
def test_a_missing_or_failing_compiler_is_named(monkeypatch, tmp_path, compiler, message):
    monkeypatch.setattr(_core, "kernel_cache_status", lambda: {"folder": str(tmp_path)})
    monkeypatch.setenv("CXX", compiler)
    with pytest.raises(RuntimeError, match=message):
        library_path.__wrapped__()
    assert not list(tmp_path.iterdir())
