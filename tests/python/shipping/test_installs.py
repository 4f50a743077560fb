"""Each way to install foveal, in a new environment outside the checkout, runs the main job."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import foveal

pytestmark = pytest.mark.full

ROOT = Path(__file__).parents[3]

CONSUMER = """
cmake_minimum_required(VERSION 3.22)
project(consumer LANGUAGES CXX)
find_package(foveal 0.1 REQUIRED)
add_executable(consumer attention.cpp)
target_link_libraries(consumer PRIVATE foveal::foveal)
"""


def run(*command, cwd):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    subprocess.run(command, cwd=cwd, env=environment, check=True)


def install_and_run(requirement, folder):
    run(sys.executable, "-m", "venv", "env", cwd=folder)
    run("env/bin/pip", "install", "--quiet", requirement, cwd=folder)
    run("env/bin/foveal", "demo", "--device", "cpu", cwd=folder)
    check = f"import foveal; assert foveal.__version__ == {foveal.__version__!r}"
    run("env/bin/python", "-c", f"{check}; assert 'site-packages' in foveal.__file__", cwd=folder)


def test_an_sdist_builds_a_wheel_that_runs(tmp_path):
    hook = f"from scikit_build_core.build import build_sdist; build_sdist({str(tmp_path)!r})"
    run(sys.executable, "-c", hook, cwd=ROOT)
    (sdist,) = tmp_path.glob("*.tar.gz")
    run(sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", sdist, cwd=tmp_path)
    (wheel,) = tmp_path.glob("*.whl")
    assert wheel.name.startswith(f"foveal-{foveal.__version__}-")
    assert ("abi3" in wheel.name) == (sys.version_info >= (3, 12))
    names = zipfile.ZipFile(wheel).namelist()
    assert {"foveal/py.typed", "foveal/_core.pyi", "foveal/libfoveal.so"} <= set(names)
    assert sum(name.startswith("foveal/_core.") for name in names) == 2
    assert all(name.startswith("foveal") for name in names)
    assert any(name.endswith("/LICENSE") for name in names)
    install_and_run(wheel, tmp_path)


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="needs a git checkout")
def test_pip_installs_from_git(tmp_path):
    install_and_run(f"git+{ROOT.as_uri()}", tmp_path)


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
