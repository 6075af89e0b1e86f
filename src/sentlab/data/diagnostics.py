"""Record and format the diagnostics of reading a dataset."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from .settings import TrainingColumns

_ERROR_DESCRIPTIONS = {
    "without_text": "Rows left out for having no text",
    "without_label": "Rows left out for having no label",
    "not_accepted": "Rows left out because the annotator rejected or ignored them",
    "broken_characters": "Characters that could not be decoded",
}


def format_names(names: Sequence[str], max_count: int = 20) -> str:
    suffix = f" and {len(names) - max_count:,} more" if len(names) > max_count else ""
    return ", ".join(names[:max_count]) + suffix


def format_counts(counts: dict[str, int], max_count: int = 10) -> str:
    entries = [f"{name} {count:,}" for name, count in counts.items()]
    return ", ".join(entries[:max_count] + ["..."] * bool(entries[max_count:]))


@dataclass
class ReadDiagnostics:
    """The detected format of each file, the skipped inputs, and the row-level error counts."""

    echo: Callable[[str], object] = lambda line: None  # called with each diagnostic
    skipped_entries: list[str] = field(default_factory=list)
    error_counts: Counter[str] = field(default_factory=Counter)
    first_error_locations: dict[str, str] = field(default_factory=dict)
    columns: TrainingColumns | None = None  # of the first user-provided training table
    _files_by_detection: dict[tuple[str, str], list[str]] = field(default_factory=dict)

    def record_detection(self, subject: str, file: str, value: str) -> None:
        """Record a detected property of `file`, such as its encoding or its columns."""
        self._files_by_detection.setdefault((subject, value), []).append(file)
        self.echo(f"{subject} of {file}: {value}")

    def record_skipped(self, entry: str, reason: str) -> None:
        self.skipped_entries.append(f"{entry} ({reason})")
        self.echo(f"Not read: {self.skipped_entries[-1]}")

    def count_error(self, error_kind: str, location: str, increment: int = 1) -> None:
        self.error_counts[error_kind] += increment
        self.first_error_locations.setdefault(error_kind, location)

    def format_detections(self) -> list[str]:
        """Return one line per detected value, listing the files that share it."""
        return [
            f"{subject} of {format_names(files, 5)}: {value}"
            for (subject, value), files in self._files_by_detection.items()
        ]


def describe_diagnostics(summary: dict[str, Any]) -> Iterator[str]:
    for entry in summary.get("not_read", ()):
        yield f"Not read: {entry}"
    for error_kind, count in summary["faults"].items():
        yield (
            f"{_ERROR_DESCRIPTIONS[error_kind]}: {count:,} "
            f"(first at {summary['first_fault'][error_kind]})"
        )
    if summary["dropped_by_label_map"]:
        yield f"Rows dropped by data.labels: {summary['dropped_by_label_map']:,}"
    if summary["official"] is False:
        actual_counts = format_counts(summary["rows_read"])
        official_counts = format_counts(summary["official_rows"])
        yield (
            f"Not the official dataset: {actual_counts} rows were read, against {official_counts}. "
            "Do not compare this score with published ones."
        )


def describe_unlabeled_split(role: str, file: str, row_count: int) -> str:
    return f"the {role} rows of {file} (all {row_count:,} have no labels, so they are not scored)"
