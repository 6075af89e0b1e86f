"""Atomic file writes and checksums."""

import json
import os
from collections.abc import Buffer, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import xxhash

TEMPORARY_SUFFIX = ".sentlab-draft"


@contextmanager
def open_atomic_path(file: Path) -> Iterator[Path]:
    """Yield a temporary path, which atomically replaces `file` on success."""
    temporary_path = file.with_name(f"{file.name}.{os.getpid()}{TEMPORARY_SUFFIX}")
    file.parent.mkdir(parents=True, exist_ok=True)
    try:
        yield temporary_path
        temporary_path.replace(file)
    finally:
        temporary_path.unlink(missing_ok=True)


def write_atomically(file: Path, content: bytes | str) -> None:
    with open_atomic_path(file) as temporary_path:
        temporary_path.write_bytes(content if isinstance(content, bytes) else content.encode())


def write_json(file: Path, value: object, indent: int | None = 2) -> None:
    write_atomically(file, json.dumps(value, indent=indent, ensure_ascii=False) + "\n")


def compute_checksum(chunks: Iterable[Buffer]) -> str:
    digest = xxhash.xxh3_128()
    for chunk in chunks:
        digest.update(chunk)
    return digest.hexdigest()


def compute_file_checksum(file: Path) -> str:
    with file.open("rb", buffering=0) as stream:
        return compute_checksum(iter(lambda: stream.read(1 << 18), b""))
