"""Find a dataset's local files, or download them."""

import logging
import os
import sys
from pathlib import Path

from filelock import FileLock

from ..errors import SentlabError, format_suggestion
from ..utils.atomic import compute_file_checksum
from ..utils.cache import compute_fingerprint
from ..utils.locations import make_cache_directory
from ..utils.progress import time_stage
from .readers.files import walk_files
from .settings import DataSettings, Role, Source

log = logging.getLogger(__name__)


def resolve_data_paths(settings: DataSettings) -> dict[Role, Path]:
    """Return the data path of each configured split. The main path has the key "train"."""
    configured_paths: dict[Role, tuple[str, str | None]] = {
        "train": ("path", settings.path),
        "validation": ("validation_path", settings.validation_path),
        "test": ("test_path", settings.test_path),
        "unlabeled": ("unlabeled_path", settings.unlabeled_path),
    }
    paths = {
        role: resolve_existing_path(f"data.{key}", value)
        for role, (key, value) in configured_paths.items()
        if value
    }
    for path in paths.values():
        if not (path.is_file() or path.is_dir()):
            raise SentlabError(f"{path} is a pipe or a device. Save its data as a file first.")
    return paths if settings.path else {"train": _resolve_official_path(settings.source), **paths}


def resolve_existing_path(key: str, value: str) -> Path:
    path = Path(value).expanduser()
    if not path.exists():
        hint = format_suggestion(path.name, (sibling.name for sibling in path.parent.glob("*")))
        raise SentlabError(
            f"{key}: there is no {path.absolute()}.{hint or ' Check the name and the directory.'}"
        )
    return path


def _resolve_official_path(source: Source) -> Path:
    if source.file is None:
        raise SentlabError(source.missing)
    if source.bundled:
        return Path(__file__).with_name(source.file)
    download_directory = make_cache_directory("downloads")
    directories = [Path(name).expanduser() for name in [os.environ.get("SENTLAB_DATA")] if name]
    with FileLock(download_directory / f"{source.file}.lock"):
        for directory in [*directories, download_directory]:
            for name in filter(None, (source.file, source.unpacked)):
                if (directory / name).exists():
                    return directory / name
        _download_dataset(source, download_directory)
    return download_directory / source.file


def _download_dataset(source: Source, directory: Path) -> None:
    import pooch
    import requests

    remedy = (
        f"Download it manually to {directory} or to the directory in SENTLAB_DATA, "
        "or set data.path to its location."
    )
    log.info("Downloading %s", source.url)
    pooch.get_logger().setLevel(logging.ERROR)
    downloader = pooch.HTTPDownloader(progressbar=sys.stderr.isatty(), chunk_size=1 << 16)
    try:
        with time_stage("download"):
            pooch.retrieve(source.url, source.sha256, source.file, directory, downloader=downloader)
    except requests.RequestException as error:
        cause = (
            f"HTTP {error.response.status_code}" if error.response is not None else "no connection"
        )
        raise SentlabError(
            f"Could not download {source.file} from {source.url} ({cause}). {remedy}"
        ) from error
    except ValueError as error:
        raise SentlabError(
            f"{source.file} from {source.url} has the wrong checksum, and was discarded. "
            f"Retry. If the error persists: {remedy}"
        ) from error


def read_file_stats(path: Path) -> list[tuple[str, int, int, int]]:
    """Return each file's name, size, mtime and ctime, to detect concurrent writes."""
    file_stats = ((name, file.stat()) for name, file in walk_files(path))
    return [
        (name, file_stat.st_size, file_stat.st_mtime_ns, file_stat.st_ctime_ns)
        for name, file_stat in file_stats
    ]


def compute_content_hash(path: Path) -> str:
    """Hash all file names and contents, since a change can preserve size and mtime."""
    return compute_fingerprint(
        [(name, compute_file_checksum(file)) for name, file in walk_files(path)]
    )
