"""The cached form of a dataset: its texts in Arrow blocks, and a table of row metadata."""

import hashlib
import json
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, get_args

import numpy as np
import pyarrow as pa

from ..utils.progress import make_progress_bar
from .diagnostics import ReadDiagnostics, describe_unlabeled_split
from .labels import normalize_label
from .readers.decoding import MAX_TEXT_LENGTH, make_text_length_error
from .readers.records import Record
from .settings import Role

ROLES: tuple[Role, ...] = get_args(Role)
BLOCK_BYTES = 16 * 2**20
BLOCK_ROWS = 100_000
MAX_CONCURRENT_BLOCKS = 4  # bounds memory usage

_TEXT_SCHEMA = pa.schema({"text": pa.large_string()})
_ROW_SCHEMA = pa.schema(
    {
        "role": pa.int8(),
        "label": pa.int32(),  # index into the label aliases; -1 for none
        "digest": pa.uint64(),
        "sentence": pa.uint64(),  # for a phrase, its sentence's digest; otherwise 0
        "group": pa.uint64(),
        "length": pa.int32(),
        "row": pa.int64(),
        "file": pa.string(),
        "id": pa.string(),
    }
)
_LOWERCASE_TABLE = bytes(range(256)).lower()


def _hash_bytes(data: bytes) -> int:
    return int.from_bytes(hashlib.sha256(data).digest()[:8])


def compute_text_digest(text: str) -> int:
    """Hash a text.

    Texts count as identical when they differ only in case, white space or typography.
    """
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).casefold()
        for curly_quote, straight_quote in zip("‘’“”", "''\"\"", strict=True):
            text = text.replace(curly_quote, straight_quote)
    return _hash_bytes(text.encode(errors="replace").translate(_LOWERCASE_TABLE, b" \t\r\n"))


@dataclass(frozen=True)
class StoredTexts:
    """A lazy view of `rows` in `store`. The texts stay on disk."""

    store: Path
    rows: np.ndarray

    def __len__(self) -> int:
        return len(self.rows)

    def __add__(self, other: Self) -> Self:
        return type(self)(self.store, np.concatenate([self.rows, other.rows]))

    def __getitem__(self, index: np.ndarray | slice) -> Self:
        return type(self)(self.store, self.rows[index])

    def read_strings(self) -> list[str]:
        with pa.memory_map(str(self.store / "texts.arrow")) as file:
            texts = pa.ipc.open_file(file).read_all()["text"]
            if texts.num_chunks == 1:  # `take` would first join several blocks in memory
                return texts.take(self.rows).to_pylist()
            return [texts[row].as_py() for row in self.rows.tolist()]


def read_text_blocks(store: Path) -> Iterator[pa.Array]:
    with pa.OSFile(str(store / "texts.arrow")) as file:
        reader = pa.ipc.open_file(file)
        for index in range(reader.num_record_batches):
            yield reader.get_batch(index)["text"]


def get_string_buffers(texts: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Return the UTF-8 bytes and offsets of an unsliced `large_string` array."""
    _, bounds, data = texts.buffers()
    return np.frombuffer(data, np.uint8), np.frombuffer(bounds, np.int64)[: len(texts) + 1]


def read_store(store: Path) -> tuple[pa.Table, dict[str, Any]]:
    """Return the row metadata table, and the read diagnostics from `notes.json`."""
    with pa.OSFile(str(store / "rows.arrow")) as file:
        rows = pa.ipc.open_file(file).read_all()
    return rows, json.loads((store / "notes.json").read_text("utf-8"))


class _StoreWriter:
    """Buffers records into blocks, and counts the skipped ones."""

    def __init__(
        self,
        text_file: pa.RecordBatchFileWriter,
        row_file: pa.RecordBatchFileWriter,
        diagnostics: ReadDiagnostics,
    ) -> None:
        self._text_file = text_file
        self._row_file = row_file
        self._diagnostics = diagnostics
        self._texts: list[bytes] = []
        self._rows: list[tuple[object, ...]] = []
        self._byte_count = 0
        self._unlabeled_counts: Counter[Role] = Counter()
        self._first_unlabeled_records: dict[Role, Record] = {}
        self._written_roles: set[Role] = set()
        self.label_codes: dict[str, int] = {}
        self.rows_read: Counter[Role] = Counter()

    def add_record(self, record: Record) -> None:
        text = record.text.strip().lstrip("\ufeff")
        role = record.role
        if len(text) > MAX_TEXT_LENGTH:
            raise make_text_length_error(record.location)
        self.rows_read[role] += not record.sentence
        if not text:
            self._diagnostics.count_error("without_text", record.location)
            return
        if role == "unlabeled":
            label = -1
        elif alias := normalize_label(record.label):
            label = self.label_codes.setdefault(alias, len(self.label_codes))
        else:
            self._unlabeled_counts[role] += 1
            self._first_unlabeled_records.setdefault(role, record)
            return
        if "\ufffd" in text:
            self._diagnostics.count_error(
                "broken_characters", record.location, text.count("\ufffd")
            )
        data = text.encode(errors="replace")
        self._written_roles.add(role)
        self._texts.append(data)
        self._rows.append(
            (
                ROLES.index(role),
                label,
                compute_text_digest(text),
                compute_text_digest(record.sentence) if record.sentence else 0,
                _hash_bytes(record.group.casefold().encode(errors="replace"))
                if record.group
                else 0,
                len(text),
                record.row,
                record.file.encode(errors="replace"),
                record.id.encode(errors="replace"),
            )
        )
        self._byte_count += len(data)
        if self._byte_count > BLOCK_BYTES or len(self._rows) == BLOCK_ROWS:
            self._flush()

    def _flush(self) -> None:
        if self._rows:
            self._text_file.write(pa.record_batch([self._texts], schema=_TEXT_SCHEMA))
            self._row_file.write(
                pa.record_batch(list(zip(*self._rows, strict=True)), schema=_ROW_SCHEMA)
            )
        self._texts = []
        self._rows = []
        self._byte_count = 0

    def finish(self) -> None:
        self._flush()
        for role, first_record in self._first_unlabeled_records.items():
            if role == "train" or role in self._written_roles:
                self._diagnostics.count_error(
                    "without_label", first_record.location, self._unlabeled_counts[role]
                )
            else:
                self._diagnostics.skipped_entries.append(
                    describe_unlabeled_split(role, first_record.file, self._unlabeled_counts[role])
                )


def write_store(
    directory: Path, records: Iterable[Record], diagnostics: ReadDiagnostics | None = None
) -> None:
    """Write `records` to an empty directory. Iterating them may add to `diagnostics`."""
    diagnostics = diagnostics or ReadDiagnostics()
    with (
        pa.ipc.new_file(directory / "texts.arrow", _TEXT_SCHEMA) as text_file,
        pa.ipc.new_file(directory / "rows.arrow", _ROW_SCHEMA) as row_file,
        make_progress_bar("Reading") as progress,
    ):
        writer = _StoreWriter(text_file, row_file, diagnostics)
        for record in records:
            writer.add_record(record)
            progress.update()
        writer.finish()
    summary = {
        "spellings": writer.label_codes,
        "rows_read": writer.rows_read,
        "faults": diagnostics.error_counts,
        "first_fault": diagnostics.first_error_locations,
        "read_as": diagnostics.format_detections(),
        "not_read": diagnostics.skipped_entries,
        "columns": diagnostics.columns,
    }
    (directory / "notes.json").write_text(json.dumps(summary))
