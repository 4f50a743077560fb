"""No command loses a file: not its input, and not an earlier output when it fails."""

import os
import stat
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx.parser
import pytest
from safetensors.numpy import load, save_file

from support.command import status_of

MODEL = """<ir_version: 10, opset_import: ["": 17]>
g (float[4,4] x) => (float[4,4] y) { s = MatMul(x, x) p = Softmax(s) y = MatMul(p, x) }"""
# Each command's input, and a line that writes to {}.
COMMANDS = {
    "attend": ("in.safetensors", "attend in.safetensors --device cpu -o {}"),
    "bench": ("in.csv", "bench --shapes in.csv --device cpu --replays 1 --json {}"),
    "fuse": ("in.onnx", "fuse in.onnx -o {}"),
    "warm": ("config.json", "warm --config . --device a100 --calls dense -o {}"),
}


@pytest.fixture(autouse=True)
def inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_file(dict.fromkeys("qkv", np.ones((1, 4, 2, 8), np.float32)), "in.safetensors")
    Path("in.csv").write_text("m,n,k\n8,8,64\n")
    onnx.save(onnx.parser.parse_model(MODEL), "in.onnx")
    Path("config.json").write_text('{"n_head": 2, "n_embd": 32, "dtype": "float32"}')


def files():
    return {path: path.read_bytes() for path in Path().iterdir() if path.is_file()}


def assert_refused(line, cause, capsys):
    before = files()
    assert status_of(line) == 2
    assert cause in capsys.readouterr().err
    assert files() == before


@pytest.mark.parametrize("link", [None, os.symlink, os.link], ids=["itself", "soft", "hard"])
@pytest.mark.parametrize("command", COMMANDS)
def test_the_input_is_never_the_output(command, link, capsys):
    source, line = COMMANDS[command]
    if link:
        link(source, "link")
    assert_refused(line.format("link" if link else source), "would overwrite", capsys)


def test_two_outputs_are_never_one_file(capsys):
    line = COMMANDS["bench"][1].format("out.svg --plot ./out.svg")
    assert_refused(line, "--plot would overwrite --json", capsys)


@pytest.mark.parametrize(
    ("output", "cause"), [(".", "is a folder"), ("new/", "is a folder"), ("no/out", "not exist")]
)
@pytest.mark.parametrize("command", COMMANDS)
def test_a_mistyped_output_is_refused_before_the_work(command, output, cause, capsys):
    assert_refused(COMMANDS[command][1].format(output), cause, capsys)


@pytest.mark.parametrize("command", COMMANDS)
def test_a_folder_that_cannot_be_written(command, capsys, monkeypatch):
    Path("out").write_text("earlier")
    # Permissions would not stop root.
    monkeypatch.setattr(os, "access", lambda path, mode: not os.path.isdir(path))
    assert_refused(COMMANDS[command][1].format("out"), "cannot be written", capsys)


@pytest.mark.parametrize("command", ["fuse", "warm"])
def test_a_pipe_is_never_replaced(command, capsys):
    os.mkfifo("pipe")
    assert_refused(COMMANDS[command][1].format("pipe"), "is a pipe or a device", capsys)


def test_attend_writes_into_a_pipe():
    os.mkfifo("pipe")
    with open(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
        assert status_of(COMMANDS["attend"][1].format("pipe")) == 0
        assert np.allclose(load(pipe.read())["out"], 1)


def test_a_replaced_file_keeps_its_link_and_permissions():
    Path("real").touch(0o600)
    os.symlink("real", "out")
    assert status_of(COMMANDS["attend"][1].format("out")) == 0
    assert Path("out").is_symlink() and "out" in load(Path("real").read_bytes())
    assert stat.S_IMODE(os.stat("real").st_mode) == 0o600


@pytest.mark.parametrize("command", ["attend", "fuse"])
def test_a_disk_that_fills_up_leaves_the_earlier_output(command):
    Path("out").write_text("earlier")
    before = files()
    script = "from resource import *; setrlimit(RLIMIT_FSIZE, (64, 64)); import foveal.__main__"
    done = subprocess.run(
        [sys.executable, "-B", "-c", script, *COMMANDS[command][1].format("out").split()],
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr) == (1, f"foveal {command}: out: File too large\n")
    assert files() == before


@pytest.mark.parametrize("command", ["attend", "bench", "fuse"])
def test_ctrl_c_while_writing_leaves_the_earlier_output(command, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    Path("out").write_text("earlier")
    before = files()
    monkeypatch.setattr(Path, "replace", interrupt)
    assert status_of(COMMANDS[command][1].format("out")) == 130
    assert files() == before
