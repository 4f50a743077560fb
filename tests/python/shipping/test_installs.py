"""Each way to install foveal, in a new environment outside the checkout, runs the main job."""

import os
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
CONSUMER = """
cmake_minimum_required(VERSION 3.22)
project(consumer LANGUAGES CXX)
find_package(foveal 0.1 REQUIRED)
add_executable(consumer attention.cpp)
target_link_libraries(consumer PRIVATE foveal::foveal)
"""


def run(*command, cwd, **variables):
    own = ("PYTHONPATH", "ONNXRUNTIME_ROOT")
    environment = {name: value for name, value in os.environ.items() if name not in own}
    subprocess.run(command, cwd=cwd, env=environment | variables, check=True)


def install_and_run(requirement, folder):
    run(sys.executable, "-m", "venv", "env", cwd=folder)
    run("env/bin/pip", "install", "--quiet", requirement, cwd=folder)
    run("env/bin/foveal", "demo", "--device", "cpu", cwd=folder)
    check = f"import foveal; assert foveal.__version__ == {foveal.__version__!r}"
    run("env/bin/python", "-c", f"{check}; assert 'site-packages' in foveal.__file__", cwd=folder)


@pytest.mark.download
def test_an_sdist_builds_a_wheel_that_runs(tmp_path):
    hook = f"from scikit_build_core.build import build_sdist; build_sdist({str(tmp_path)!r})"
    run(sys.executable, "-c", hook, cwd=ROOT)
    (sdist,) = tmp_path.glob("*.tar.gz")
    build = ("-m", "pip", "wheel", "--quiet", "--no-deps", "--no-cache-dir", sdist)
    run(sys.executable, *build, cwd=tmp_path)
    (wheel,) = tmp_path.glob("*.whl")
    assert wheel.name.startswith(f"foveal-{foveal.__version__}-")
    assert ("abi3" in wheel.name) == (sys.version_info >= (3, 12))
    names = zipfile.ZipFile(wheel).namelist()
    assert {"foveal/py.typed", "foveal/_core.pyi", "foveal/libfoveal.so"} <= set(names)
    assert sum(name.startswith("foveal/_core.") for name in names) == 2
    assert all(name.startswith("foveal") for name in names)
    assert any(name.endswith("/LICENSE") for name in names)
    install_and_run(f"{wheel}[onnx]", tmp_path)
    onnx.save(onnx.parser.parse_model(MODEL), tmp_path / "model.onnx")
    fuse = "fuse model.onnx -o fused.onnx --target foveal --check"  # It runs the wheel's operator.
    run("env/bin/foveal", *fuse.split(), cwd=tmp_path)
    assert onnx.load(tmp_path / "fused.onnx").graph.node[-1].domain == "ai.foveal"


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="needs a git checkout")
@pytest.mark.download
def test_pip_installs_from_git(tmp_path):
    install_and_run(f"git+{ROOT.as_uri()}", tmp_path)


@pytest.mark.full
def test_cmake_finds_the_installed_package(tmp_path):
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
