"""Read a dataset's files into a store, or reuse the cached store."""

import platform
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from ..errors import SentlabError
from ..utils.cache import compute_fingerprint, get_or_build_entry
from ..utils.locations import get_library_versions, hash_source_files
from ..utils.progress import time_stage
from .in_memory import is_store, read_stored_records
from .readers.paths import read_declared_records, read_inferred_records
from .readers.records import ReadContext, Record
from .settings import DataSettings, Part, ReadOptions, Role
from .sources import compute_content_hash, read_file_stats, resolve_data_paths
from .store import write_store

MAX_UNDECODABLE_FRACTION = 0.05  # the fraction of a path's characters that may fail to decode
_LIBRARIES = ("chardet", "clevercsv", "fastexcel", "pyarrow")


@cache
def get_reader_version() -> str:
    """Return a hash of the reader code, the library versions and the Python version."""
    library_versions = get_library_versions(*_LIBRARIES)
    return compute_fingerprint(
        hash_source_files("data/**/*.py"), library_versions, platform.python_version()
    )


def _has_numeric_label_options(settings: DataSettings) -> bool:
    """Return whether `data.labels` or `data.order` uses class numbers, which must stay numeric."""
    return any(label.isdecimal() for label in settings.labels or settings.order or ())


def _read_records(
    settings: DataSettings, role: Role, path: Path, context: ReadContext
) -> Iterator[Record]:
    """Yield every record under one path."""
    overrides = {
        key: value
        for key, value in settings
        if key in ReadOptions.model_fields and value is not None
    }
    parts = [part.model_copy(update=overrides) for part in settings.source.parts if role == "train"]
    if is_store(path):
        records = read_stored_records(path, role, context.diagnostics)
    elif parts:
        records = read_declared_records(path, parts, context)
    else:
        read_options = Part(**overrides, name_classes=not _has_numeric_label_options(settings))
        records = read_inferred_records(path, role, read_options, context)
    initial_error_count = context.diagnostics.error_counts["broken_characters"]
    character_count = 0
    is_empty = True
    for record in records:
        is_empty = False
        if settings.phrases or not record.sentence:
            character_count += len(record.text)
            yield record
    if is_empty and parts:
        raise SentlabError(
            f"{path} contains no files for data={settings.name}, which expects "
            f"{settings.source.file} or its extracted contents. For other layouts use data=file."
        )
    if is_empty:
        skipped_summary = "".join(
            f" Not read: {entry}." for entry in context.diagnostics.skipped_entries
        )
        raise SentlabError(
            f"{path} holds no rows. Check that it is the right file.{skipped_summary}"
        )
    if (
        context.diagnostics.error_counts["broken_characters"] - initial_error_count
        > MAX_UNDECODABLE_FRACTION * character_count
    ):
        raise SentlabError(
            f"More than {MAX_UNDECODABLE_FRACTION:.0%} of the characters in {path} "
            "cannot be decoded. Save it as UTF-8, or set its encoding, as in data.encoding=gbk"
        )


def open_store(settings: DataSettings) -> Path:
    """Return the directory of the dataset's store."""
    paths = resolve_data_paths(settings)
    if len(paths) == 1 and is_store(paths["train"]):
        return paths["train"]
    with time_stage("read"):
        file_stats = list(map(read_file_stats, paths.values()))
        content_hashes = {role: compute_content_hash(path) for role, path in paths.items()}

    def build_entry(directory: Path) -> None:
        context = ReadContext()
        records = (
            record
            for role, path in paths.items()
            for record in _read_records(settings, role, path, context)
        )
        try:
            write_store(directory, records, context.diagnostics)
        finally:  # a concurrent modification is the root cause of any read error
            for path, initial_stats in zip(paths.values(), file_stats, strict=True):
                if read_file_stats(path) != initial_stats:
                    raise SentlabError(
                        f"{path} changed while it was being read. "
                        "Wait until it is written, then run the command again."
                    )

    read_options = settings.model_dump(include={*ReadOptions.model_fields, "source", "phrases"})
    key = compute_fingerprint(
        content_hashes, read_options, _has_numeric_label_options(settings), get_reader_version()
    )
    return get_or_build_entry("read", key, build_entry)
