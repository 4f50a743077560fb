"""Compiles the kernels in libfoveal_sycl.so for an Intel GPU, with ocloc, and reads the result."""

import os
import re
import subprocess
from collections import deque
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

_LABEL = re.compile(r"\bL\d+\b")
_PREDICATE = re.compile(r"\((?:W&)?~?f\d")
_OPCODE = re.compile(r"(?:\(\S+\))?\s*([\w.]+)")
# Where a jump may go when no lane is left, a join says nothing that its goto has not.
_JUMPS = ("jmpi", "goto", "if", "else", "while", "break", "cont")


# A generic pointer's top three bits say where it points.
_TAG_TEST = re.compile(r"\band\b.* (-536870912:d|0xE0000000:ud)")
_FIELDS = {"Attention": 4, "Matmul": 3, "TransferRows": 10}


def kernels_in(library, folder):
    """The SPIR-V file of each kernel in a library, by its name and its build's fields."""
    extractor = Path(os.environ["SYCL_ROOT"], "bin/compiler/clang-offload-extract")
    subprocess.run([extractor, "-q", f"--stem={folder}/image", library], check=True)
    paths = {}
    for path in folder.glob("image.*"):
        if mangled := re.search(rb"_ZTSN6foveal\w+", path.read_bytes()):
            paths[mangled[0].decode()] = path
    names = subprocess.check_output(["c++filt", *paths], text=True).splitlines()
    found = {}
    for name, path in zip(names, paths.values(), strict=True):
        if build := re.search(r"(\w+)<foveal::portable::(?:Xe\w+Build|TransferConfig){(.*)}", name):
            text = build[2].replace("true", "1").replace("false", "0")
            fields = [int(field) for field in re.findall(r"\d+", text)]
            # A name leaves out the zeros at the end.
            found[build[1], *fields, *[0] * (_FIELDS[build[1]] - len(fields))] = path
    return found


@dataclass
class Machine:
    """One kernel's machine code, and what the driver is told of it."""

    info: str
    text: str

    @classmethod
    def compile(cls, gpu, folder, *source):
        for command in (
            ["compile", *source, "-output", "kernel", "-output_no_suffix"],
            ["disasm", "-file", "kernel.bin", "-dump", "dump"],
        ):
            command = [os.environ["OCLOC"], *command, "-device", gpu]
            done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
            assert done.returncode == 0, done.stdout + done.stderr
        (code,) = folder.glob("dump/.text._Z*.asm")
        return cls((folder / "dump/.ze_info").read_text(), code.read_text())

    @classmethod
    def of_spirv(cls, path, gpu, folder):
        # The SYCL runtime passes this option for a kernel that asks for 256 registers.
        large = ["-options", "-ze-opt-large-register-file"] * (
            b"thread-per-eu" in path.read_bytes()
        )
        return cls.compile(gpu, folder, "-spirv_input", "-file", path, *large)

    @property
    def faults(self):
        found = {
            "spills": "spill_size" in self.info,
            "private memory": "private_size" in self.info,
            "generic pointers": any(map(_TAG_TEST.search, self.lines)),
        }
        return [name for name, present in found.items() if present]

    @property
    def lines(self):
        return self._listing[0]

    @cached_property
    def _listing(self):
        """The instructions, and the index of each label."""
        lines, labels = [], {}
        for line in map(str.strip, self.text.splitlines()):
            if line.endswith(":"):
                labels[line[:-1]] = len(lines)
            elif line and not line.startswith(("//", "illegal")):
                lines.append(line)
        return lines, labels

    def _after(self, index):
        lines, labels = self._listing
        line = lines[index]
        opcode = _OPCODE.match(line)[1].split(".")[0]
        if opcode not in _JUMPS:
            return [] if "EOT" in line or index + 1 == len(lines) else [index + 1]
        targets = [labels[label] for label in _LABEL.findall(line)]
        return targets if opcode == "jmpi" and not _PREDICATE.match(line) else [index + 1, *targets]

    def _way(self, start, goal):
        """The shortest, without `start`."""
        came_from, waiting = {}, deque([start])
        while goal not in came_from:
            index = waiting.popleft()
            for following in set(self._after(index)) - came_from.keys():
                came_from[following] = index
                waiting.append(following)
        way = [goal]
        while came_from[way[-1]] != start:
            way.append(came_from[way[-1]])
        return way

    @cached_property
    def step(self):
        """The instructions of a pass through every dpas and back, with no optional branch taken."""
        products = [index for index, line in enumerate(self.lines) if "dpas" in line]
        pairs = zip(products, products[1:] + products[:1], strict=True)
        return [self.lines[index] for start, goal in pairs for index in self._way(start, goal)]


def count(lines, pattern):
    return sum(re.search(pattern, line) is not None for line in lines)
