"""Write into an output directory without modifying files that sentlab did not create."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from ..errors import SentlabError, format_names
from .atomic import (
    compute_checksum,
    compute_file_checksum,
    open_atomic_path,
    write_atomically,
    write_json,
)

OUTPUT_MANIFEST = ".sentlab-files.json"


class OutputDirectory:
    """A directory with a manifest of the files that sentlab made in it.

    The manifest maps a name to its checksum, or to None while it is being written or if it may
    change. A file that no longer has its checksum was edited, and so belongs to the user.
    """

    def __init__(self, path: Path, remedy: str) -> None:
        self.path = path
        self.remedy = remedy
        self.manifest: dict[str, str | None]
        try:
            self.manifest = dict(json.loads((path / OUTPUT_MANIFEST).read_bytes()))
        except FileNotFoundError, ValueError, TypeError:
            self.manifest = {}

    def is_user_owned(self, name: str) -> bool:
        file = self.path / name
        if not os.path.lexists(file):
            return False
        if name not in self.manifest:
            return True
        return self.manifest[name] is not None and self.manifest[name] != compute_file_checksum(
            file
        )

    def check_conflicts(self, names: Iterable[str]) -> None:
        """Raise an error if any of `names` is a user-owned file."""
        if conflicts := list(filter(self.is_user_owned, names)):
            raise SentlabError(
                f"{self.path} already contains {format_names(conflicts, 4)}, which sentlab did not "
                "make or which has been edited. Nothing was overwritten. Move the conflicting "
                f"files, or {self.remedy}."
            )

    def reserve_names(self, *names: str) -> None:
        """Add `names` to the manifest before those files or directories are written."""
        self.check_conflicts(names)
        self.manifest |= dict.fromkeys(names)
        write_json(self.path / OUTPUT_MANIFEST, self.manifest)

    @contextmanager
    def open_atomic_path(self, name: str) -> Iterator[Path]:
        """Yield a temporary path, which atomically becomes the file `name`."""
        with open_atomic_path(self.path / name) as temporary_path:
            yield temporary_path
            self.check_conflicts([name])
            self.manifest[name] = compute_file_checksum(temporary_path)
        write_json(self.path / OUTPUT_MANIFEST, self.manifest)

    def replace_all(self, files: Mapping[str, bytes | str]) -> None:
        """Write `files`, and remove stale files of earlier calls from their subdirectories."""
        self.reserve_names(*files)
        subdirectories = {Path(name).parent for name in files} - {Path()}
        for name in set(self.manifest) - set(files):
            if Path(name).parent in subdirectories and not self.is_user_owned(name):
                (self.path / name).unlink(missing_ok=True)
                del self.manifest[name]
        for name, content in files.items():
            data = content if isinstance(content, bytes) else content.encode()
            write_atomically(self.path / name, data)
            self.manifest[name] = compute_checksum([data])
        write_json(self.path / OUTPUT_MANIFEST, self.manifest)
