"""Cache directories, and the code and library versions used in cache keys."""

import errno
import os
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path

from platformdirs import user_cache_path

from ..errors import SentlabError
from .atomic import compute_checksum


def get_cache_root() -> Path:
    """Return the cache's directory, which may not exist yet."""
    root = Path(os.environ.get("SENTLAB_CACHE") or user_cache_path("sentlab"))
    return root.expanduser().absolute()


def make_cache_directory(name: str) -> Path:
    """Create the cache subdirectory `name` with mode 0700, since it contains private texts."""
    root = get_cache_root()
    directory = root / name
    try:
        root.mkdir(0o700, parents=True, exist_ok=True)
        directory.mkdir(0o700, exist_ok=True)
        for private_directory in (
            [directory] if os.environ.get("SENTLAB_CACHE") else [root, directory]
        ):
            if private_directory.stat().st_mode & 0o077:
                with suppress(OSError):  # as on a drive without permissions
                    private_directory.chmod(0o700)
        if not os.access(directory, os.W_OK):
            raise PermissionError(errno.EACCES, "it is read-only")
    except OSError as error:
        raise SentlabError(
            f"Cannot write to the cache {root}: {error.strerror}. "
            "Set SENTLAB_CACHE to a writable directory."
        ) from error
    return directory


@cache
def hash_source_files(*patterns: str) -> str:
    """Hash the source files that match `patterns`, so that code changes invalidate the cache."""
    files: list[Path] = []
    for pattern in patterns:
        if not (matches := sorted(Path(__file__).parents[1].glob(pattern))):
            raise FileNotFoundError(f"No source file of sentlab matches pattern={pattern!r}.")
        files += matches
    return compute_checksum(file.read_bytes().replace(b"\r\n", b"\n") for file in files)


@cache
def get_library_versions(*names: str) -> list[str]:
    """Look up the versions of installed libraries without importing them."""
    return list(map(version, names))
