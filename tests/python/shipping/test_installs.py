"""Each way to install foveal, in a new environment outside the checkout, runs the main job."""

import os
import shlex
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import onnx.parser
import pytest

import foveal

ROOT = Path(__file__).parents[3]

MODEL = """<ir_version: 10, opset_import: ["": 17]>
g (float[4,4] x) => (float[4,4] y) { s = MatMul(x, x) p = Softmax(s) y = MatMul(p, x) }"""
CHECK = f"""
import importlib.metadata, foveal
assert foveal.__version__ == {foveal.__version__!r} and "site-packages" in foveal.__file__
(plug_in,) = importlib.metadata.entry_points(group="vllm.general_plugins")
assert callable(plug_in.load())

import numpy as np, openvino as ov, openvino.opset13 as ops
from foveal.integrations.openvino import fuse
x = ops.parameter([1, 2, 4], np.float32)
model = ov.Model(ops.scaled_dot_product_attention(x, x, x), [x])
assert fuse(model)[0].fused
assert np.allclose(ov.compile_model(model, "CPU")(np.ones((1, 2, 4), np.float32))[0], 1)
"""
CONSUMER = """
cmake_minimum_required(VERSION 3.22)
project(consumer LANGUAGES CXX)
find_package(foveal 0.1 REQUIRED)
add_executable(consumer attention.cpp)
target_link_libraries(consumer PRIVATE foveal::foveal foveal::c)
"""


def run(*command, cwd, **variables):
    own = ("PYTHONPATH", "ONNXRUNTIME_ROOT")
    environment = {name: value for name, value in os.environ.items() if name not in own}
    subprocess.run(command, cwd=cwd, env=environment | variables, check=True)


def install_and_run(location, folder):
    """Attention, fused models on the install's operators, and the vLLM plug-in's import."""
    run(sys.executable, "-m", "venv", "env", cwd=folder)
    for requirement in location, "foveal[onnx,openvino]":
        run("env/bin/pip", "install", "--quiet", "--no-compile", requirement, cwd=folder)
    run("env/bin/foveal", "demo", "--device", "cpu", cwd=folder)
    run("env/bin/python", "-c", CHECK, cwd=folder)
    onnx.save(onnx.parser.parse_model(MODEL), folder / "model.onnx")
    fuse = "fuse model.onnx -o fused.onnx --target foveal --check"
    run("env/bin/foveal", *fuse.split(), cwd=folder)
    assert onnx.load(folder / "fused.onnx").graph.node[-1].domain == "ai.foveal"


@pytest.mark.download
def test_make_dist_gives_an_sdist_and_a_portable_wheel(tmp_path):
    run("make", "dist", f"DIST={tmp_path}", f"PYTHON={sys.executable}", cwd=ROOT)
    assert (tmp_path / f"foveal-{foveal.__version__}.tar.gz").exists()
    (wheel,) = tmp_path.glob(f"foveal-{foveal.__version__}-*manylinux*.whl")
    assert ("abi3" in wheel.name) == (sys.version_info >= (3, 12))
    names = zipfile.ZipFile(wheel).namelist()
    assert {"foveal/py.typed", "foveal/_core.pyi", "foveal/libfoveal.so"} <= set(names)
    assert sum(name.startswith("foveal/_core.") for name in names) == 2
    assert [name for name in names if "libgomp" in name] == ["foveal/libgomp.so.1"]
    assert all(name.startswith("foveal") for name in names)
    assert any(name.endswith("/LICENSE") for name in names)
    install_and_run(wheel.as_uri(), tmp_path)


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="needs a git checkout")
@pytest.mark.download
def test_a_plain_pip_install_from_git_runs_a_fused_model(tmp_path):
    install_and_run(f"git+{ROOT.as_uri()}", tmp_path)


@pytest.mark.full
def test_cmake_and_pkg_config_find_the_installed_libraries(tmp_path):
    jobs = str(os.cpu_count())
    run("cmake", "-S", ROOT, "-B", "library", cwd=tmp_path)
    run("cmake", "--build", "library", "-j", jobs, cwd=tmp_path)
    run("cmake", "--install", "library", "--prefix", "prefix", cwd=tmp_path)
    shutil.rmtree(tmp_path / "library")

    (tmp_path / "CMakeLists.txt").write_text(CONSUMER)
    shutil.copy(ROOT / "examples/attention.cpp", tmp_path)
    run("cmake", "-B", "program", f"-DCMAKE_PREFIX_PATH={tmp_path / 'prefix'}", cwd=tmp_path)
    run("cmake", "--build", "program", cwd=tmp_path)
    run("program/consumer", cwd=tmp_path)

    (description,) = tmp_path.glob("prefix/**/foveal.pc")
    flags = subprocess.check_output(["pkg-config", "--cflags", "--libs", description], text=True)
    run("cc", ROOT / "examples/paged_attention.c", *shlex.split(flags), "-lm", cwd=tmp_path)
    run("./a.out", cwd=tmp_path, LD_LIBRARY_PATH=str(description.parents[1]))
