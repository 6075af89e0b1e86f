"""Write in-memory texts to a store, whose path then serves as `data.path`."""

import json
import logging
from collections import Counter
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from ..evaluation.metrics import Label
from ..utils.cache import compute_fingerprint, get_or_build_entry
from ..utils.locations import hash_source_files
from .diagnostics import ReadDiagnostics
from .inputs import encode_labels, format_label_names, to_json_label
from .labels import get_label_key, normalize_label
from .readers.records import Record
from .settings import Role, TrainingColumns
from .store import ROLES, read_store, read_text_blocks, write_store

log = logging.getLogger(__name__)


def _create_unique_aliases(labels: list[Label]) -> list[str]:
    """Return a unique alias per label, because a store would merge `a` and `A`."""
    aliases = []
    key_counts: Counter[str] = Counter()
    for name in map(normalize_label, format_label_names(labels)):
        key_counts[key := get_label_key(name)] += 1
        aliases.append(f"{name} ({key_counts[key]})" if name and key_counts[key] > 1 else name)
    return aliases


def store_records(
    records: list[Record], labels: list[object], columns: TrainingColumns | None = None
) -> Path:
    """Write `records` with their Python `labels` (None if unlabelled); return the store path."""
    codes, unique_labels = encode_labels(
        [None if label is None else to_json_label(label) for label in labels]
    )
    aliases = _create_unique_aliases(["" if label is None else label for label in unique_labels])
    original_labels = {
        alias: label for alias, label in zip(aliases, unique_labels, strict=True) if alias
    }
    if len({get_label_key(str(label)) for label in original_labels.values()}) < len(
        original_labels
    ):
        log.warning(
            "Labels that are equal after normalization remain separate classes. The labels are %s.",
            list(original_labels.values())[:20],
        )
    pairs = zip(records, codes, strict=True)
    records = [Record._make((*record[:2], aliases[code], *record[3:])) for record, code in pairs]

    def build_entry(directory: Path) -> None:
        write_store(directory, records, ReadDiagnostics(columns=columns))
        (directory / "labels.json").write_text(json.dumps(original_labels))

    return get_or_build_entry(
        "lists",
        compute_fingerprint(records, original_labels, columns, hash_source_files("data/**/*.py")),
        build_entry,
    )


def read_original_labels(path: str | None, classes: list[str]) -> list[Label] | None:
    """Return `classes` in their original Python types, or None unless `path` stores those."""
    if not (path and is_store(Path(path))):
        return None
    original_labels = json.loads(Path(path, "labels.json").read_text())
    return (
        [original_labels[name] for name in classes]
        if original_labels.keys() >= set(classes)
        else None
    )


def is_store(path: Path) -> bool:
    return all((path / name).is_file() for name in ("texts.arrow", "rows.arrow", "entry.json"))


def read_stored_records(store: Path, role: Role, diagnostics: ReadDiagnostics) -> Iterator[Record]:
    """Yield the rows of `store` as records, to combine them with records from files."""
    table, stored_diagnostics = read_store(store)
    if role == "train":
        diagnostics.columns = stored_diagnostics.get("columns")
    for error_kind, count in stored_diagnostics["faults"].items():
        if error_kind != "broken_characters":  # `write_store` recounts these
            diagnostics.count_error(
                error_kind, stored_diagnostics["first_fault"][error_kind], count
            )
    aliases = [*stored_diagnostics["spellings"], ""]
    texts = chain.from_iterable(block.to_pylist() for block in read_text_blocks(store))
    for text, row in zip(texts, table.to_pylist(), strict=True):
        record_role = ROLES[row["role"]] if role == "train" else role
        group = str(row["group"] or "")
        yield Record(
            row["row"], text, aliases[row["label"]], record_role, row["file"], row["id"], group
        )
