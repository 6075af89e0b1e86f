"""Copy data passed from Python into the run directory, since the cache may evict it."""

import shutil
from collections.abc import Mapping
from pathlib import Path

from ...data.in_memory import is_store
from ...data.settings import DataSettings
from ...utils.atomic import open_atomic_path
from ...utils.cache_eviction import ENTRY_MANIFEST
from ...utils.locations import get_cache_root
from ...utils.output_directory import OutputDirectory

PYTHON_DATA_DIRECTORY = "python_data"  # a subdirectory of the run
PATH_KEYS = ("path", "unlabeled_path")


def save_python_data(data_config: Mapping[str, str | None], run_directory: OutputDirectory) -> None:
    """Copy the cached stores that `data_config` names into the run."""
    for store in map(Path, filter(None, map(data_config.get, PATH_KEYS))):
        if store.is_relative_to(get_cache_root()) and is_store(store):
            run_directory.reserve_names(PYTHON_DATA_DIRECTORY)
            parent = run_directory.path / PYTHON_DATA_DIRECTORY
            parent.mkdir(0o700, exist_ok=True)  # private, like the cache
            # The manifest is copied last, since it marks the store as complete.
            for file in sorted(store.iterdir(), key=lambda file: file.name == ENTRY_MANIFEST):
                with open_atomic_path(parent / store.name / file.name) as temporary_path:
                    shutil.copyfile(file, temporary_path)


def resolve_data_path(path: str, run_directory: Path) -> str:
    """Return the run's copy of the store at `path`, or `path` itself if the run has none."""
    saved_store = run_directory / PYTHON_DATA_DIRECTORY / Path(path).name
    return str(saved_store.absolute()) if is_store(saved_store) else path


def resolve_data_paths(settings: DataSettings, run_directory: Path) -> DataSettings:
    """Point `settings` at the run's copies of its stores."""
    paths = {key: path for key in PATH_KEYS if (path := getattr(settings, key))}
    resolved_paths = {key: resolve_data_path(path, run_directory) for key, path in paths.items()}
    return settings.model_copy(update=resolved_paths)
