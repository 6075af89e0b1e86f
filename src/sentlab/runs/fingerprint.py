"""Fingerprint a run's code and data, to detect changes between runs with equal settings."""

import inspect
import sys
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from types import CodeType
from typing import Any, TypedDict

from ..config.size_overrides import get_effective_config
from ..data.corpus import Corpus
from ..data.sources import compute_content_hash
from ..evaluation.metrics import METRICS
from ..features.base import FEATURIZERS
from ..models.components import Factory, list_custom_components
from ..models.learner import MODELS
from ..plugins import get_module_sources
from ..settings import to_list
from ..training.settings import TrainerSettings
from ..utils.atomic import compute_checksum
from ..utils.cache import compute_fingerprint, read_entry_checksums
from ..utils.locations import hash_source_files
from .transfer import open_source_models

# Packages that affect every model. In `models/`, only the modules that a run uses are hashed.
_SHARED_PACKAGES = (
    "kernels",
    "text",
    "features",
    "nn",
    "encoders",
    "solvers",
    "training",
    "pipelines",
)


class RunFingerprint(TypedDict):
    sentlab: str
    plugins: str | None  # None if the model and the featurizer are both built in
    data: str


@cache
def _find_model_modules(name: str) -> frozenset[str]:
    """Return the module `name` and its transitive dependencies within `models/`."""
    referenced_modules = {
        getattr(value, "__module__", None) for value in vars(sys.modules[name]).values()
    }
    dependencies = [
        module_name
        for module_name in referenced_modules - {name}
        if str(module_name).startswith("sentlab.models.")
    ]
    return frozenset([name]).union(*map(_find_model_modules, dependencies))


def _iter_bytecode(code: CodeType) -> Iterator[bytes]:
    yield code.co_code + repr(code.co_names).encode()
    for value in code.co_consts:
        yield from _iter_bytecode(value) if isinstance(value, CodeType) else [repr(value).encode()]


def _iter_plugin_code(cls: Factory) -> Iterator[bytes]:
    module = sys.modules[cls.__module__]
    if Path(getattr(module, "__file__", "")).is_file():
        yield from (text.replace(b"\r\n", b"\n") for text in get_module_sources(module).values())
        return
    # A notebook has no file, so hash the bytecode of the classes that it defines.
    if inspect.isfunction(cls):
        yield from _iter_bytecode(cls.__code__)
    module_classes = [value for value in vars(module).values() if inspect.isclass(value)]
    for definition in dict.fromkeys([cls, *module_classes]):
        if definition.__module__ == module.__name__:
            for _, method in inspect.getmembers(definition, inspect.isfunction):
                if method.__module__ == module.__name__:
                    yield from _iter_bytecode(method.__code__)


def compute_run_fingerprint(config: Mapping[str, Any], corpus: Corpus) -> RunFingerprint:
    """Hash the code of a run's models and featurizers, and its training inputs."""
    sized_configs = [get_effective_config(config, is_large) for is_large in (False, True)]
    members = [
        member
        for section_config in sized_configs
        for member in section_config["model"].get("resolved") or [section_config]
    ]
    classes: list[type] = [MODELS[member["model"]["name"]] for member in members]
    classes += [FEATURIZERS[member["featurizer"]["name"]] for member in members]
    trainer_settings = [TrainerSettings.parse(member["trainer"], "trainer") for member in members]
    factories = [
        component.factory
        for section_config in trainer_settings
        for component in list_custom_components(section_config)
    ]
    factories += [metric.definition for metric in METRICS.get_functions().values()]
    base_modules = [base.__module__ for cls in classes for base in cls.__mro__]
    modules = {
        dependency
        for name in base_modules
        if name.startswith("sentlab.")
        for dependency in _find_model_modules(name)
    }
    patterns = [name.removeprefix("sentlab.").replace(".", "/") + ".py" for name in sorted(modules)]
    patterns += [f"{package}/**/*.py" for package in _SHARED_PACKAGES]
    patterns += ["runs/*.py", "data/training_data.py"]
    definitions: dict[Factory, None] = dict.fromkeys([*classes, *factories])
    plugin_definitions = [
        definition
        for definition in definitions
        if not definition.__module__.startswith(("sentlab.", "torch."))
    ]

    sections = [member[component] for member in members for component in ("model", "featurizer")]
    paths = [section.get("vectors", {}).get("path") for section in sections]
    paths += [section.get("encoder") for section in sections]
    for kind in ("frozen", "fine_tuned") if config["auto"] else ():
        for encoder_lists in config["auto"][kind].values():
            paths += [name for names in encoder_lists for name in to_list(names)]
    files = [Path(path).expanduser() for path in dict.fromkeys(paths) if isinstance(path, str)]
    content_hashes = [compute_content_hash(file) for file in files if file.exists()]
    content_hashes += [
        saved_model.description["checksum"] for saved_model in open_source_models(config).values()
    ]
    row_checksums = [
        value for name, value in read_entry_checksums(corpus.store) if name.endswith(".arrow")
    ]
    return {
        "sentlab": hash_source_files(*patterns),
        "plugins": compute_checksum(
            code for cls in plugin_definitions for code in _iter_plugin_code(cls)
        )
        if plugin_definitions
        else None,
        "data": compute_fingerprint(row_checksums, corpus.classes, content_hashes),
    }
