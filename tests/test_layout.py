"""Imports follow the layer order, and documented commands and scripts exist."""

import ast
import re
import shlex
from graphlib import TopologicalSorter
from importlib.util import resolve_name

import pytest
from helpers import ROOT

from sentlab.cli import COMMANDS
from sentlab.config.composing import compose_config
from sentlab.pipelines.building import make_pipeline
from sentlab.runs.settings import RunSettings
from sentlab.utils.locations import hash_source_files

PACKAGE_DIRECTORY = ROOT / "src" / "sentlab"
LAYER_ORDER = [
    *("errors", "kernels", "evaluation", "utils", "plugins", "registry", "settings"),
    *("data", "text", "features", "nn", "encoders", "solvers", "models", "training", "pipelines"),
    *(
        "serialization",
        "config",
        "runs",
        "workflows",
        "model_checks",
        "inference",
        "report",
        "api",
        "cli",
    ),
]
MODULES = {
    ".".join(file.relative_to(PACKAGE_DIRECTORY.parent).with_suffix("").parts): file
    for file in PACKAGE_DIRECTORY.rglob("*.py")
    if file != PACKAGE_DIRECTORY / "__init__.py"
}


def find_imports(module, source):
    """Yield the sentlab modules and packages that `source` imports, in any scope or syntax."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            base = resolve_name("." * node.level + (node.module or ""), module.rpartition(".")[0])
            names = [base, *(f"{base}.{alias.name}" for alias in node.names)]
        else:
            continue
        yield from (name for name in names if name in MODULES or f"{name}.__init__" in MODULES)


IMPORT_GRAPH = {
    name: set(find_imports(name, file.read_text("utf-8"))) for name, file in MODULES.items()
}


def test_import_scan_detects_every_import_form():
    source = "import sentlab.cli.train\nfrom sentlab import report\ndef f(): from ..runs import run"
    actual = set(find_imports("sentlab.data.store", source))
    assert actual >= {"sentlab.cli.train", "sentlab.report", "sentlab.runs.run"}


def test_imports_respect_layer_order():
    for module, imported in IMPORT_GRAPH.items():
        for dependency in imported:
            is_higher_layer = LAYER_ORDER.index(dependency.split(".")[1]) > LAYER_ORDER.index(
                module.split(".")[1]
            )
            assert not is_higher_layer, (module, dependency)


def test_imports_are_acyclic_and_top_level_modules_are_limited():
    assert len(list(PACKAGE_DIRECTORY.glob("*.py"))) <= 6
    TopologicalSorter(IMPORT_GRAPH).prepare()


DOCUMENTATION_TEXT = "\n".join(
    page.read_text("utf-8") for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
)


@pytest.mark.parametrize(
    "line",
    re.findall(
        r"^    (?:sentlab train|python train\.py) (?!--plugin|resume=)(.*)",
        DOCUMENTATION_TEXT,
        re.MULTILINE,
    ),
)
def test_documented_training_commands_are_valid(line):
    arguments = shlex.split(line, comments=True)
    if "-m" in arguments:  # a sweep's last job
        arguments = [re.sub(r"=.*,", "=", argument) for argument in arguments if argument != "-m"]
    settings = RunSettings.parse(compose_config(arguments))
    assert make_pipeline(settings.featurizer, settings.model).name == settings.model["name"]


def test_documented_commands_and_scripts_exist():
    assert set(
        re.findall(r"(?:^    |`|\| )sentlab ([a-z]+) [A-Z-]", DOCUMENTATION_TEXT, re.MULTILINE)
    ) <= set(COMMANDS)
    assert all(
        (ROOT / script).exists() for script in re.findall(r"scripts/\w+\.py", DOCUMENTATION_TEXT)
    )


def test_code_version_rejects_missing_source_file():
    with pytest.raises(FileNotFoundError, match=r"features/moved\.py"):
        hash_source_files("text/*.py", "features/moved.py")
