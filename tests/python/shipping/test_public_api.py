"""Pins what users may rely on. After adding to it, run this file to rewrite public_api.txt."""

import ast
import inspect
import re
import subprocess
from pathlib import Path
from types import BuiltinFunctionType, FunctionType, MethodType

import foveal

PINNED = Path(__file__).with_name("public_api.txt")
PACKAGE = Path(foveal.__file__).parent


def parameters(function):
    """Without annotations. nanobind's functions have no signature to inspect."""
    python_class = inspect.isclass(function) and function.__module__ != "foveal._core"
    if not (python_class or isinstance(function, FunctionType | BuiltinFunctionType | MethodType)):
        return ""
    signature = inspect.signature(function)
    bare = [one.replace(annotation=one.empty) for one in signature.parameters.values()]
    return str(inspect.Signature(bare))


def python_names():
    for name in foveal.__all__:
        value = getattr(foveal, name)
        yield f"foveal.{name}{parameters(value)}"
        for member in vars(value) if isinstance(value, type) else ():
            if not member.startswith("_"):
                yield f"foveal.{name}.{member}{parameters(getattr(value, member))}"


def exported_symbols(library):
    listing = ["nm", "--dynamic", "--defined-only", "--demangle", library]
    lines = subprocess.run(listing, capture_output=True, text=True, check=True).stdout.splitlines()
    symbols = {symbol: kind for _, kind, symbol in (line.split(maxsplit=2) for line in lines)}
    version = "FOVEAL_" + foveal.__version__.rpartition(".")[0]
    assert symbols.pop(version) == "A"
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
    return [*sorted(python_names()), *sorted(cpp_names())]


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
    PINNED.write_text("\n".join(public_api()) + "\n")
