"""Iterate uniformly over a file, a directory or an archive."""

import bz2
import gzip
import io
import lzma
import os
import re
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from compression import zstd
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any

from ...errors import SentlabError
from ...utils.locations import make_cache_directory
from ..diagnostics import ReadDiagnostics
from .decoding import detect_encoding

MAX_COMPRESSION_RATIO = 100  # text compresses by a factor of 3 to 10
UNCHECKED_EXPANSION_BYTES = 256 * 2**20  # up to this size, any ratio is accepted

_is_hidden = re.compile(r"(^|/)(\.[^./]|__MACOSX|~\$)").search
_TAR_SUFFIXES = (".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz", ".tar.zst", ".tzst")
_DECOMPRESSORS: dict[str, Callable[..., Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    # Large dumps are written with `zstd --long=31`, above the default window limit of 2**27.
    ".zst": partial(zstd.open, options={zstd.DecompressionParameter.window_log_max: 31}),
}
_ZIP_METHODS = (
    zipfile.ZIP_STORED,
    zipfile.ZIP_DEFLATED,
    zipfile.ZIP_BZIP2,
    zipfile.ZIP_LZMA,
    zipfile.ZIP_ZSTANDARD,
)
_CORRUPTION_ERRORS = (
    EOFError,
    tarfile.TarError,
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
    zstd.ZstdError,
    OSError,
)


def check_compression_ratio(location: object, compressed_size: int, uncompressed_size: int) -> None:
    if uncompressed_size > max(UNCHECKED_EXPANSION_BYTES, MAX_COMPRESSION_RATIO * compressed_size):
        raise SentlabError(
            f"{location} expands to more than {MAX_COMPRESSION_RATIO} times its size of "
            f"{compressed_size:,} bytes, so it may be a decompression bomb. If you trust it, "
            "extract it and pass the extracted path instead."
        )


@dataclass(slots=True)
class Member:
    """One file of a directory or archive, readable until the next member is requested."""

    name: str  # with forward slashes, and without a compression suffix
    location: str  # for messages
    open: Callable[[], IO[bytes]]
    compressed_size: int  # of the containing file on disk
    path: Path | None = None  # set for an uncompressed file on disk

    def read_prefix(self, size: int) -> bytes:
        with self.open() as stream:
            return stream.read(size)

    @contextmanager
    def extract_to_disk(self) -> Iterator[Path]:
        """Yield a plain file, temporarily extracted into the cache if necessary."""
        if self.path:
            yield self.path
            return
        with tempfile.TemporaryDirectory(dir=make_cache_directory("unpacked")) as directory:
            extracted_path = Path(directory, "member")
            with self.open() as stream, extracted_path.open("wb") as target:
                while block := stream.read(1 << 20):
                    target.write(block)
                    check_compression_ratio(self.location, self.compressed_size, target.tell())
            yield extracted_path


def walk_files(path: Path) -> Iterator[tuple[str, Path]]:
    """Yield the relative name and the path of each non-hidden file under `path`, sorted."""
    if not path.is_dir():
        yield path.name, path
    for directory, subdirectories, names in os.walk(path, followlinks=True):
        subdirectories[:] = sorted(name for name in subdirectories if not _is_hidden(name))
        prefix = (path.resolve().name / Path(directory).relative_to(path)).as_posix()
        for name in sorted(name for name in names if not _is_hidden(name)):
            yield f"{prefix}/{name}", Path(directory, name)


def _open_tar_entry(archive: tarfile.TarFile, entry: tarfile.TarInfo) -> IO[bytes] | None:
    if entry.size > 1 << 16 or entry.issparse():
        return archive.extractfile(entry)
    archive.fileobj.seek(entry.offset_data)  # 5x faster than `extractfile` for small entries
    return io.BytesIO(archive.fileobj.read(entry.size))


def _iter_tar_entries(path: Path) -> Iterator[tuple[str, int, Any]]:
    with tarfile.open(path, errorlevel=2) as archive:
        while entry := archive.next():
            archive.members.clear()  # type: ignore[attr-defined]  # frees the cached headers
            if entry.isfile():
                yield entry.name, entry.size, partial(_open_tar_entry, archive, entry)
        # tarfile treats a truncated header as EOF. A complete archive ends with a zero block.
        archive.fileobj.seek(archive.offset)
        if archive.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise EOFError
        archive.fileobj.read(1 << 20)  # reading to EOF verifies gzip's checksum


def _decode_zip_names(
    entries: list[zipfile.ZipInfo], path: Path, diagnostics: ReadDiagnostics | None
) -> list[str]:
    """Decode the names that lack the UTF-8 flag, which zipfile decodes as cp437."""
    unflagged_names = {
        entry.filename: entry.filename.encode("cp437")
        for entry in entries
        if not (entry.flag_bits & 0x800 or entry.filename.isascii())
        and entry.filename == entry.orig_filename
    }
    decoded_names = {}
    if unflagged_names:
        components = {
            component for name in unflagged_names.values() for component in name.split(b"/")
        }
        encoding = detect_encoding(
            [b"\n".join(sorted(component for component in components if not component.isascii()))],
            str(path),
        )
        decoded_names = {
            name: raw_name.decode(encoding, "replace") for name, raw_name in unflagged_names.items()
        }
        if diagnostics:
            diagnostics.record_detection("Encoding", f"the names in {path.name}", encoding)
    return [
        decoded_names.get(entry.filename, entry.filename).replace("\\", "/") for entry in entries
    ]


def _iter_zip_entries(
    path: Path, diagnostics: ReadDiagnostics | None
) -> Iterator[tuple[str, int, Any]]:
    remedy = "Extract it and pass the extracted path instead."
    with zipfile.ZipFile(path) as archive:
        entries = archive.infolist()
        for name, entry in zip(_decode_zip_names(entries, path, diagnostics), entries, strict=True):
            if entry.flag_bits & 1:
                raise SentlabError(f"{path} has a password. {remedy}")
            if entry.compress_type not in _ZIP_METHODS:
                method = (
                    "Deflate64" if entry.compress_type == 9 else f"method {entry.compress_type}"
                )
                raise SentlabError(
                    f"{path} uses {method} compression, which is not supported. {remedy}"
                )
            if not name.endswith("/"):
                yield name, entry.file_size, partial(archive.open, entry)


def _wrap_decompression(member: Member) -> Member:
    stem, dot, suffix = member.name.rpartition(".")
    if decompress := _DECOMPRESSORS.get(dot + suffix.lower()):
        compressed_path = member.path
        return Member(
            stem,
            member.location,
            lambda: decompress(compressed_path or member.open()),
            member.compressed_size,
        )
    return member


def iter_members(path: Path, diagnostics: ReadDiagnostics | None = None) -> Iterator[Member]:
    """Yield each file under `path`.

    Archive entry names are never used as output paths, and archive links are not followed.
    """
    lowercase_name = path.name.lower()
    if path.is_file() and lowercase_name.endswith((*_TAR_SUFFIXES, ".zip")):
        compressed_size = path.stat().st_size
        uncompressed_size = 0
        entries = (
            _iter_zip_entries(path, diagnostics)
            if lowercase_name.endswith(".zip")
            else _iter_tar_entries(path)
        )
        for name, size, opener in entries:
            uncompressed_size += size + tarfile.BLOCKSIZE
            check_compression_ratio(path, compressed_size, uncompressed_size)
            if not _is_hidden(name):
                yield _wrap_decompression(Member(name, f"{path}: {name}", opener, compressed_size))
    else:
        for name, file in walk_files(path):
            opener = partial(file.open, "rb")
            yield _wrap_decompression(Member(name, str(file), opener, file.stat().st_size, file))


@contextmanager
def report_corruption(path: Path) -> Iterator[None]:
    try:
        yield
    except _CORRUPTION_ERRORS as error:
        if getattr(error, "errno", None):  # OS errors are already descriptive
            raise
        raise SentlabError(
            f"{path} is truncated or damaged. Delete it, then download or copy it again."
        ) from error
