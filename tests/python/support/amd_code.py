"""Reads the code objects that hipRTC, or clang in its place, makes for an AMD GPU."""

import functools
import heapq
import os
import re
import struct
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

_SIMD_REGISTERS = 512
_INSTRUCTION = re.compile(r"\t(\w+)(.*?)// ([0-9A-F]+):")


def _tool(name, image, *options):
    program = Path(os.environ["HIP_TOOLS"], f"llvm/bin/llvm-{name}-20")
    run = subprocess.run([program, *options, "-"], input=image, capture_output=True, check=True)
    return run.stdout.decode()


@dataclass(frozen=True)
class CodeObject:
    image: bytes

    @functools.cached_property
    def notes(self):
        text = _tool("readelf", self.image, "--notes")
        return dict(re.findall(r"^  [ -] \.(\w+): +(\S+)$", text, re.MULTILINE))

    @property
    def name(self):
        return self.notes["name"].removeprefix("foveal_")

    @property
    def scratch_bytes(self):
        assert self.notes["uses_dynamic_stack"] == "false"
        return int(self.notes["private_segment_fixed_size"])

    @property
    def touches_scratch(self):
        text = _tool("objdump", self.image, "--disassemble")
        return bool(re.search(r"^\s+(scratch|buffer)_(load|store)", text, re.MULTILINE))

    def blocks_that_fit(self, lds_bytes):
        """In a compute unit with that much LDS."""
        registers = -(-int(self.notes["vgpr_count"]) // 8) * 8
        waves = int(self.notes["max_flat_workgroup_size"]) // 64
        by_lds = lds_bytes // int(self.notes["group_segment_fixed_size"])
        return min(4 * (_SIMD_REGISTERS // registers) // waves, by_lds)

    @functools.cached_property
    def main_loop(self):
        """The instructions of a step that takes no optional branch, such as masking or rescaling.

        That is the shortest way from the first MFMA to the last, and round to the first again.
        """
        found = _INSTRUCTION.findall(_tool("objdump", self.image, "--disassemble"))
        place = {int(address, 16): index for index, (_, _, address) in enumerate(found)}

        def after(index):
            name, operands, address = found[index]
            if "branch" in name:
                words = (int(operands) + 0x8000) % 0x10000 - 0x8000
                yield place[int(address, 16) + 4 + 4 * words]
            if name not in ("s_branch", "s_endpgm", "s_setpc_b64"):
                yield index + 1

        def shortest(start, end):
            paths, before = [(1, index, start) for index in after(start)], {}
            while end not in before:
                length, index, previous = heapq.heappop(paths)
                if index not in before:
                    before[index] = previous
                    for following in after(index):
                        heapq.heappush(paths, (length + 1, following, index))
            path = [before[end]]
            while path[-1] != start:
                path.append(before[path[-1]])
            return path[::-1]

        products = [index for index, (name, _, _) in enumerate(found) if "mfma" in name]
        loop = shortest(products[0], products[-1]) + shortest(products[-1], products[0])
        assert set(products) <= set(loop), "an MFMA lies outside the main loop"
        return [found[index][0] for index in loop]


def code_objects(kernels):
    """Of a KernelSet, by way of its bundle."""
    with tempfile.TemporaryDirectory() as folder:
        kernels.write_bundle(f"{folder}/bundle", 1, lambda done, total: None)
        bundle = Path(folder, "bundle").read_bytes()
    at = 20 + struct.unpack_from("<I", bundle, 12)[0]
    while at < len(bundle):
        (size,) = struct.unpack_from("<I", bundle, at + 32)
        yield _known(bundle[at + 36 : at + 36 + size])
        at += 36 + size


_known = functools.cache(CodeObject)
