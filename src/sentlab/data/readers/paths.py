"""Read everything under one path: a file, a directory or an archive."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from ...errors import SentlabError
from ..diagnostics import format_names
from ..labels import LabelMapper, normalize_label
from ..settings import Part, Role
from .files import Member, iter_members, report_corruption
from .formats import read_member
from .label_files import read_label_rows, read_paired_records
from .layouts import infer_layout, make_declared_layout
from .records import ReadContext, Record


def _record_skipped(names: list[str], context: ReadContext) -> None:
    if names:
        context.diagnostics.record_skipped(
            format_names(sorted(names)), "not part of the data, going by the names"
        )


def read_declared_records(
    path: Path, parts: Sequence[Part], context: ReadContext
) -> Iterator[Record]:
    """Yield the records of a built-in dataset, whose `parts` specify how each file is read."""
    layout = make_declared_layout(parts)
    label_mappers = {part.match: LabelMapper(part.labels) for part in parts if part.labels}
    skipped_names = []
    with report_corruption(path):
        for member in iter_members(path):
            if (part := layout(member.name)) is None:
                skipped_names.append(member.name)
            elif label_mapper := label_mappers.get(part.match):
                yield from _relabel_records(read_member(member, part, context), label_mapper)
            else:
                yield from read_member(member, part, context)
    _record_skipped(skipped_names, context)


def _relabel_records(records: Iterator[Record], label_mapper: LabelMapper) -> Iterator[Record]:
    new_labels: dict[str, str | None] = {}
    for record in records:
        if record.label not in new_labels:
            label = normalize_label(record.label)
            new_labels[record.label] = label and label_mapper(label, record.location)
        if (new_label := new_labels[record.label]) is not None:
            yield Record(record.row, record.text, new_label, *record[3:])


def _iter_selected_members(path: Path, names: set[str]) -> Iterator[Member]:
    """Yield the members in `names`, and stop reading the archive after the last one."""
    remaining_names = set(names)
    for member in iter_members(path) if remaining_names else ():
        if member.name in remaining_names:
            yield member
            remaining_names.remove(member.name)
            if not remaining_names:
                return


def read_inferred_records(
    path: Path, role: Role, read_options: Part, context: ReadContext
) -> Iterator[Record]:
    """Yield the records under `path`, inferring the layout from its files."""
    with report_corruption(path):
        layout = infer_layout(path, role, read_options, context.diagnostics)
        label_names = {part.label_file for part in layout.values() if part.label_file}
        labels = {
            member.name: read_label_rows(member, read_options, context)
            for member in _iter_selected_members(path, label_names)
        }

        def read_records(member: Member) -> Iterator[Record]:
            part = layout[member.name]
            if part.label_file:
                return read_paired_records(member, labels[part.label_file], part, context)
            if part.every_row and part.format == "document":
                cells: dict[str, object] = {"file": member.name}
                return (
                    record._replace(cells=cells) for record in read_member(member, part, context)
                )
            return read_member(member, part, context)

        skipped_names = []
        deferred_names = set()  # a held-out table needs the training table's columns
        for member in iter_members(path):
            if (part := layout.get(member.name)) is None:
                skipped_names += [member.name] * (member.name not in labels)
            elif part.role != role and part.format != "document" and not context.training_columns:
                deferred_names.add(member.name)
            else:
                yield from read_records(member)
        for member in _iter_selected_members(path, deferred_names):
            yield from read_records(member)
    _record_skipped(skipped_names, context)


def stream_rows(
    path: Path, read_options: Part, echo: Callable[[str], object] = lambda line: None
) -> Iterator[Record]:
    """Iterate over every row under `path` in order, for prediction.

    `echo` is called with each diagnostic message.
    """
    if not path.exists():
        raise SentlabError(f"There is no {path.absolute()}. Check the name and the directory.")
    context = ReadContext()
    context.diagnostics.echo = echo
    read_options = read_options.model_copy(update={"every_row": True, "name_classes": False})
    return read_inferred_records(path, "unlabeled", read_options, context)
