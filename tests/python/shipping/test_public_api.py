"""Pins what users may rely on.

After adding to it, run this file to rewrite public_api.txt and the stubs of keyword arguments.
"""

import ast
import importlib
import inspect
import os
import pkgutil
import re
import subprocess
from pathlib import Path
from types import BuiltinFunctionType, FunctionType, MethodType

import torch

import foveal
from foveal._cli import _parsers

PINNED = Path(__file__).with_name("public_api.txt")
PACKAGE = Path(foveal.__file__).parent
KEYWORDS = PACKAGE / "_keywords.pyi"
KEYWORDS_START = """\
# Written by tests/python/shipping/test_public_api.py from bindings/python/calls.cpp.
from collections.abc import Callable
from typing import Any, Literal, TypeAlias, TypedDict

Input: TypeAlias = Any
Scale: TypeAlias = Any
Mask: TypeAlias = Any
Function: TypeAlias = Callable[..., Any] | None
Output: TypeAlias = Any
Workspace: TypeAlias = Any
DType: TypeAlias = Any
Activation: TypeAlias = Literal["relu", "gelu", "gelu_tanh", "silu", "swiglu"] | None
Causal: TypeAlias = bool | Literal["bottom_right", "top_left"]
Window: TypeAlias = tuple[int | None, int | None] | None
"""


def parameters(function):
    """Without annotations. nanobind's functions have no signature to inspect."""
    python_class = inspect.isclass(function) and function.__module__ != "foveal._core"
    python_class = python_class and not issubclass(function, Exception)
    if not (python_class or isinstance(function, FunctionType | BuiltinFunctionType | MethodType)):
        return ""
    signature = inspect.signature(function)
    bare = [one.replace(annotation=one.empty) for one in signature.parameters.values()]
    return str(inspect.Signature(bare))


def public_modules():
    found = pkgutil.walk_packages(foveal.__path__, "foveal.")
    # The diffusers adapter has no names, and needs a host that these tests do not install.
    names = [one.name for one in found if not re.search(r"\.(_|libfoveal|diffusers)", one.name)]
    return [foveal, *map(importlib.import_module, names)]


def python_names():
    for module in public_modules():
        for name in module.__all__:
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            yield f"{path}{parameters(value)}"
            for member in vars(value) if isinstance(value, type) else ():
                if not member.startswith("_"):
                    yield f"{path}.{member}{parameters(getattr(value, member))}"


def torch_operators():
    """Exported programs store calls of them."""
    importlib.import_module("foveal.integrations.torch")
    ours = (str(s) for s in torch._C._jit_get_all_schemas() if s.name.startswith("foveal::"))
    return {schema.replace("foveal::", "torch.ops.foveal.") for schema in ours}


def command_flags():
    for name, command in _parsers()[1].items():
        for action in command._actions[1:]:
            choices = f" {{{','.join(action.choices)}}}" if action.choices else ""
            yield f"foveal {name} {'|'.join(action.option_strings) or action.metavar}{choices}"


def exported_symbols(library):
    listing = ["nm", "--dynamic", "--defined-only", "--demangle", library]
    lines = subprocess.run(listing, capture_output=True, text=True, check=True).stdout.splitlines()
    symbols = {symbol: kind for _, kind, symbol in (line.split(maxsplit=2) for line in lines)}
    version = "FOVEAL_" + foveal.__version__.rpartition(".")[0]
    symbols.pop(version, None)  # Only some linkers list it.
    assert all(symbol.endswith(f"@@{version}") for symbol in symbols)
    return {
        symbol.partition("@")[0]: kind
        for symbol, kind in symbols.items()
        if not symbol.startswith("foveal::internal::")
    }


def cpp_names():
    """Of functions, without parameters, whose spelling depends on the standard library."""
    symbols = exported_symbols(PACKAGE / "libfoveal.so").items()
    return {re.split(r"[(\[]", symbol)[0] for symbol, kind in symbols if kind == "T"}


def public_api():
    return [
        name
        for part in (python_names, torch_operators, command_flags, cpp_names)
        for name in sorted(part())
    ]


def keyword_stubs():
    text = KEYWORDS_START
    for operation, declared in foveal._core.PARAMETERS.items():
        signature = inspect.signature(getattr(foveal, operation)).parameters
        arrays, options = {}, {}
        for name, kind, is_option in declared:
            # The overloads of attention spell out return_lse.
            if signature[name].kind.name == "KEYWORD_ONLY" and name not in {*arrays, "return_lse"}:
                (options if is_option else arrays)[name] = kind
        title = operation.title().replace("_", "")
        for head, fields in (("Arrays(TypedDict", arrays), (f"Options({title}Arrays", options)):
            text += f"\nclass {title}{head}, total=False):\n"
            text += "".join(f"    {name}: {kind}\n" for name, kind in fields.items())
    return text


def test_the_keyword_stubs_follow_the_extension():
    assert keyword_stubs() == KEYWORDS.read_text()


def test_the_public_api_is_the_pinned_one():
    assert public_api() == PINNED.read_text().splitlines()


def test_the_library_exports_only_public_symbols():
    for symbol in exported_symbols(PACKAGE / "libfoveal.so"):
        name = re.sub(r"^(typeinfo( name)?|vtable) for |[(\[].*", "", symbol)
        assert re.fullmatch(r"foveal::(\w+|[A-Z]\w+::(?!Impl)[^:]+|operator\S+)", name), symbol


def test_the_stubs_name_all_that_the_extension_has():
    stubs = ast.parse((PACKAGE / "_core.pyi").read_text()).body
    defined = {node.name for node in stubs if isinstance(node, ast.FunctionDef | ast.ClassDef)}
    defined |= {node.target.id for node in stubs if isinstance(node, ast.AnnAssign)}
    assert {name for name in defined if name[0] != "_"} == {
        name for name in vars(foveal._core) if name[0] != "_"
    }


def test_every_parameter_in_a_signature_is_accepted_with_its_default():
    x = memoryview(bytes(4)).cast("f", (1, 1, 1, 1))
    for function in (foveal.attention, foveal.matmul):
        given = inspect.signature(function).parameters.items()
        defaults = {name: x if one.default is one.empty else one.default for name, one in given}
        assert function(**defaults).tolist() == [[[[0]]]]


if __name__ == "__main__":
    os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
    KEYWORDS.write_text(keyword_stubs())
    PINNED.write_text("\n".join(public_api()) + "\n")
