"""The source uses other libraries through their public interfaces only."""

import ast
import re

import pytest
from helpers import ROOT

SOURCE_FILES = [ROOT / "train.py", *sorted((ROOT / "src").rglob("*.py"))]
ALL_FILES = [*SOURCE_FILES, *sorted((ROOT / "scripts").rglob("*.py"))]
KERNELS_DIRECTORY = ROOT / "src" / "sentlab" / "kernels"
FIRST_PARTY_PACKAGES = {"sentlab", "benchmarks"}
# Public despite the underscore: namedtuple's methods, and the two accessors that the torch.sparse
# manual prescribes for uncoalesced tensors.
DOCUMENTED_ATTRIBUTES = {"_asdict", "_fields", "_make", "_replace", "_indices", "_values"}


def is_private(name):
    return name.startswith("_") and name != "_" and not name.endswith("__")


def get_string_constants(nodes):
    constants = [node.value for node in nodes if isinstance(node, ast.Constant)]
    return [value for value in constants if isinstance(value, str)]


def find_private_imports(source):
    """Return the dotted names with a private part that `source` takes from other libraries."""
    nodes = list(ast.walk(ast.parse(source)))
    names, aliases = set(), {}
    for node in nodes:
        if isinstance(node, ast.Import):
            for alias in node.names:
                names.add(alias.name)
                package = alias.name.partition(".")[0]
                aliases[alias.asname or package] = alias.name if alias.asname else package
        elif isinstance(node, ast.ImportFrom) and not node.level:
            for alias in node.names:
                aliases[alias.asname or alias.name] = f"{node.module}.{alias.name}"
                names.add(f"{node.module}.{alias.name}")
    for node in nodes:
        if isinstance(node, ast.Attribute):  # a submodule, reached through its package
            root, _, attribute_path = ast.unparse(node).partition(".")
            if root in aliases and re.fullmatch(r"[\w.]+", attribute_path):
                names.add(f"{aliases[root]}.{attribute_path}")
        elif isinstance(node, ast.Call):
            if re.search(r"(import_module|__import__|resolve_name)$", ast.unparse(node.func)):
                names.add(".".join(get_string_constants(ast.walk(node))[::-1]))
        elif isinstance(node, ast.Subscript) and ast.unparse(node.value).endswith("modules"):
            names.update(get_string_constants([node.slice]))
    return {
        name
        for name in names
        if name.partition(".")[0] not in FIRST_PARTY_PACKAGES
        and any(map(is_private, name.split(".")))
    }


def find_private_attributes(source):
    """Return the private attributes that `source` defines, and those that it reads."""
    defined, accessed = set(), set()
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
                defined.add(name)
            case ast.Name(name, ast.Store()) | ast.Attribute(ast.Name("self"), name, ast.Store()):
                defined.add(name)
            case ast.Attribute(_, name):
                accessed.add(name)
            case ast.Call(ast.Name("getattr" | "setattr" | "hasattr"), [_, name, *_]):
                accessed.update(get_string_constants([name]))
            case ast.Subscript(ast.Call(ast.Name("vars")) | ast.Attribute(_, "__dict__"), name):
                accessed.update(get_string_constants([name]))
    return defined, set(filter(is_private, accessed))


@pytest.mark.parametrize(
    "source",
    [
        "import hydra._internal.hydra",
        "import hydra._internal as internal",
        "import _thread",
        "from hydra import _internal",
        "from hydra._internal.utils import get_args",
        "from torch.nn.modules.batchnorm import _BatchNorm as Base",
        "def f():\n    import torch as t\n    return t._C",
        "from torch import nn\nnn.modules._functions",
        "import importlib\nimportlib.import_module('torch._dynamo')",
        "from importlib import import_module\nimport_module('._dynamo', 'torch')",
        "__import__('torch', fromlist=['_C'])",
        "import sys\nsys.modules['torch._C']",
        "import os\nos._exit(0)",
    ],
)
def test_private_import_is_detected_in_any_syntax(source):
    assert find_private_imports(source)


def test_public_and_first_party_imports_are_accepted():
    source = "from __future__ import annotations\nimport torch\ntorch.__version__\n"
    assert not find_private_imports(source + "from ._own import _x\nfrom sentlab.cli import _usage")


@pytest.mark.parametrize("source", ["x._hooks", "getattr(x, '_hooks', 0)", "vars(x)['_hooks']"])
def test_private_attribute_is_detected_in_any_syntax(source):
    assert find_private_attributes(source)[1] == {"_hooks"}


def test_no_private_third_party_module_is_imported():
    violations = [
        (file.name, name)
        for file in ALL_FILES
        for name in find_private_imports(file.read_text("utf-8"))
        if not (file.parent == KERNELS_DIRECTORY and name.startswith("numba."))
    ]
    assert not violations


def test_no_private_third_party_attribute_is_used_outside_kernels():
    attributes = {file: find_private_attributes(file.read_text("utf-8")) for file in SOURCE_FILES}
    allowed = DOCUMENTED_ATTRIBUTES.union(*(defined for defined, _ in attributes.values()))
    violations = [
        (file.name, name)
        for file, (_, accessed) in attributes.items()
        for name in accessed - allowed
        if file.parent != KERNELS_DIRECTORY
    ]
    assert not violations
