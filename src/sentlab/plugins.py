"""Import plugins that add models, featurizers or datasets. Only the user can select them."""

import ast
import importlib
import json
import multiprocessing
import os
import sys
import sysconfig
import traceback
from functools import cache
from pathlib import Path
from types import ModuleType

from .errors import SentlabError

PLUGINS_VARIABLE = "SENTLAB_PLUGINS"  # passes the plugin list to subprocesses
# `multiprocessing` copies `sys.path` to each worker, whereas a running fork server keeps its old
# environment. An entry with this prefix names a plugin, and the import system ignores it.
_PATH_ENTRY_PREFIX = "sentlab-plugin:"

# The plugins that the user requested.
requested_plugins = list(filter(None, os.environ.get(PLUGINS_VARIABLE, "").split(os.pathsep)))

Sources = dict[str, bytes]  # file contents by path, relative to the import root

# Each module's files as they were when it was imported, which is the code that runs.
_imported_sources: dict[str, Sources] = {}


def _find_imported_names(source: bytes) -> set[str]:
    names: set[str] = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            names.add(node.module or "")
    return {name.partition(".")[0] for name in names}


def _read_sources(root: Path, top_level_name: str) -> Sources:
    """Read a module or package, and the sibling modules that it imports."""
    sources: Sources = {}
    pending_names = {top_level_name}
    while pending_names:
        name = pending_names.pop()
        for file in (*root.glob(f"{name}.py"), *root.glob(f"{name}/**/*.py")):
            path = file.relative_to(root).as_posix()
            if path not in sources:
                sources[path] = file.read_bytes()
                if not root.name.endswith("-packages"):  # in site-packages, siblings are libraries
                    pending_names |= _find_imported_names(sources[path]) - {name, "sentlab"}
    return dict(sorted(sources.items()))


def _get_import_root(module: ModuleType) -> Path:
    file = Path(module.__file__ or "")
    return file.parents[module.__name__.count(".") + (file.stem == "__init__")]


def get_module_sources(module: ModuleType) -> Sources:
    """Return the source of an external `module` and of the sibling modules that it imports."""
    if module.__name__ not in _imported_sources:
        top_level_name = module.__name__.partition(".")[0]
        if top_level_name == "__main__":
            top_level_name = Path(module.__file__ or "").stem
        _imported_sources[module.__name__] = _read_sources(_get_import_root(module), top_level_name)
    return _imported_sources[module.__name__]


def _import_plugin(name: str) -> ModuleType:
    if not name.endswith(".py"):
        try:
            return importlib.import_module(name)
        except ModuleNotFoundError as error:
            raise SentlabError(
                f"Cannot import the plugin {name} ({error}). "
                "Specify a .py file or an installed module."
            ) from error
    file = Path(name)
    if not (file.is_file() or file.stem in _imported_sources):
        raise SentlabError(f"There is no plugin file {name}. Check the name and the directory.")
    if file.stem not in sys.modules:
        sys.path.insert(0, str(file.parent))  # sibling modules take precedence, as for a script
        # No __pycache__: it would modify the directory, and hide edits within one second.
        previous_flag = sys.dont_write_bytecode
        sys.dont_write_bytecode = True
        try:
            importlib.import_module(file.stem)
        finally:
            sys.dont_write_bytecode = previous_flag
            sys.path.remove(str(file.parent))
        sys.path.append(str(file.parent))  # for the plugin's lazy imports
    module = sys.modules[file.stem]
    if module.__file__ != name:
        raise SentlabError(f"The plugin {name} has the same name as {module.__file__}. Rename it.")
    return module


def _invalidate_if_modified(file: Path) -> None:
    """Make the next import read a plugin again, if its files have changed."""
    previous_sources = _imported_sources.get(file.stem)
    if previous_sources and previous_sources != _read_sources(file.parent, file.stem):
        for path in previous_sources:
            name = path.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
            sys.modules.pop(name, None)
            _imported_sources.pop(name, None)


def use_plugin(plugin: str | os.PathLike[str]) -> None:
    """Import a plugin, and add its sibling `configs` directory to the config search path.

    Parameters
    ----------
    plugin : str or path-like
        The path of a .py file, or the name of an importable module.
    """
    name = str(plugin)
    if name.endswith(".py"):
        name = os.path.abspath(Path(name).expanduser())  # noqa: PTH100
        _invalidate_if_modified(Path(name))
    get_module_sources(_import_plugin(name))
    _inherit_plugins()
    if name not in requested_plugins:
        requested_plugins.append(name)
    sys.path[:] = [
        *(entry for entry in sys.path if not str(entry).startswith(_PATH_ENTRY_PREFIX)),
        *(_PATH_ENTRY_PREFIX + plugin for plugin in requested_plugins),
    ]


def _inherit_plugins() -> None:
    """In a worker process, add the parent's plugins to `requested_plugins`."""
    for entry in map(str, sys.path if multiprocessing.parent_process() else ()):
        name = entry.removeprefix(_PATH_ENTRY_PREFIX)
        if name != entry and name not in requested_plugins:
            requested_plugins.append(name)


def format_user_traceback(error: BaseException) -> str:
    """Format the traceback of `error`, without the frames of sentlab and of libraries."""
    directories = [sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib", "scripts")]
    library_prefixes = (str(Path(__file__).parent), "<", *directories)
    frames = traceback.extract_tb(error.__traceback__)
    user_frames = [
        frame
        for frame in frames
        if not frame.filename.startswith(library_prefixes) and "-packages" not in frame.filename
    ]
    return "".join(traceback.format_list(user_frames[-5:]))


def format_plugin_options(plugins: list[str]) -> list[str]:
    return [argument for plugin in plugins for argument in ("--plugin", plugin)]


def get_copied_plugin_options(run: Path) -> list[str]:
    """Return the `--plugin` options that load a run's own copies of its plugins."""
    plugins_directory = run.absolute() / "plugins"
    if not (plugins_directory / "named.json").exists():
        return []
    names = json.loads((plugins_directory / "named.json").read_bytes())
    return format_plugin_options(
        [str(plugins_directory / name) if name.endswith(".py") else name for name in names]
    )


@cache
def _find_installed_plugins() -> list[str]:
    from importlib.metadata import entry_points

    return [entry_point.module for entry_point in entry_points(group="sentlab.plugins")]


def load_plugins() -> list[ModuleType]:
    _inherit_plugins()
    return list(map(_import_plugin, (*_find_installed_plugins(), *requested_plugins)))


def find_config_directories() -> list[Path]:
    directories = (Path(module.__file__ or "").with_name("configs") for module in load_plugins())
    return list(filter(Path.is_dir, directories))


def collect_plugin_files() -> Sources:
    """Return the source and config files of every active plugin, to be saved with a run."""
    files: Sources = {}
    for module in load_plugins():
        files |= get_module_sources(module)
        for file in Path(module.__file__ or "").parent.glob("configs/**/*.yaml"):
            files[file.relative_to(_get_import_root(module)).as_posix()] = file.read_bytes()
    return files
