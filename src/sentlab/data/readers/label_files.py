"""Read texts whose labels are in a separate file, such as `train_labels.txt`."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import PurePosixPath

from ...errors import SentlabError
from ..settings import Part
from .delimited import read_delimited_rows
from .files import Member
from .formats import get_format, open_lines, read_member
from .naming_conventions import (
    LABEL_NAMES,
    TEXT_NAMES,
    is_identifier,
    normalize_name,
    tokenize_name,
)
from .records import ReadContext, Record, is_non_empty

_LABEL_WORDS = {
    *("label", "labels", "lbl", "y", "target", "targets", "tgt", "tags", "classes"),
    *("sentiments", "ratings", "gold"),
}
_NON_LABEL_WORDS = TEXT_NAMES | {"x", "data", "input", "inputs", "src", "docs", "txt", "csv", "tsv"}


def pair_label_files(names: Iterable[str]) -> dict[str, str]:
    """Map each text file in `names` to the label file whose name is otherwise the same."""
    groups = defaultdict(list)
    for name in names:
        path = PurePosixPath(name)
        words = tokenize_name(path.name)
        remainder = tuple(word for word in words if word not in _LABEL_WORDS | _NON_LABEL_WORDS)
        groups[path.parent, remainder].append((not _LABEL_WORDS.isdisjoint(words), name))
    pairs = (sorted(files) for files in groups.values() if len(files) == 2)
    return {
        text_entry[1]: label_entry[1]
        for text_entry, label_entry in pairs
        if label_entry[0] and not text_entry[0]
    }


def read_label_rows(member: Member, part: Part, context: ReadContext) -> list[list[str]]:
    """Return the rows of a label file, without trailing empty rows."""
    with member.extract_to_disk() as path:
        _, lines = open_lines(path, member.name, part, context)
        if get_format(member.name) == "delimited":
            rows = [
                cells or [""]
                for _, cells in read_delimited_rows(lines, part, member.name, context.diagnostics)
            ]
        else:
            rows = [line.rstrip("\n").split("\t") for line in lines()]
    while rows and not is_non_empty((0, rows[-1])):
        rows.pop()
    return rows


def read_paired_records(
    member: Member, rows: list[list[str]], part: Part, context: ReadContext
) -> Iterator[Record]:
    """Yield the records of `member`, labelled from `rows`.

    The files are joined on an id column if both have one, and otherwise by line number.
    """
    first_row = rows[0] if rows else [""]
    has_header = normalize_name(first_row[-1]) in LABEL_NAMES or is_identifier(first_row[0])
    labels = rows[1:] if has_header else rows
    if len(first_row) > 2:
        raise SentlabError(
            f"{part.label_file} has {len(first_row)} columns, but the label file of {member.name} "
            "must have 1 or 2. Put the texts and their labels in one table."
        )
    context.diagnostics.record_detection("Labels", member.name, f"those in {part.label_file}")
    read_options = part.model_copy(update={"role": "unlabeled", "every_row": True})
    labels_by_id = {row[0].strip(): row[-1] for row in labels} if len(first_row) == 2 else None
    text_count = 0
    for index, record in enumerate(read_member(member, read_options, context)):
        if labels_by_id is None:
            label = labels[index][-1] if index < len(labels) else ""
            text_count = index + 1 if label or record.text.strip() else text_count
        else:
            cells = record.cells or {}
            row_id = str(cells.get(first_row[0], next(iter(cells.values()), ""))).strip()
            if row_id not in labels_by_id and record.text.strip():
                raise SentlabError(
                    f"{record.location}: {part.label_file} has no label for the id "
                    f"{row_id[:40]!r}. Put the texts and their labels in one table."
                )
            label = labels_by_id.get(row_id, "")
            text_count += row_id in labels_by_id
        yield record._replace(label=label, role=part.role, cells=None)
    if text_count != len(labels):
        raise SentlabError(
            f"{member.name} has {text_count:,} texts, but {part.label_file} has {len(labels):,} "
            f"labels. Write one line per text in both files, or move {part.label_file} elsewhere "
            "if it is not a label file."
        )
