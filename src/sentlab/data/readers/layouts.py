"""Infer the split, class and format of each file in a directory or archive."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache, lru_cache
from itertools import takewhile
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from ..diagnostics import ReadDiagnostics, format_names
from ..labels import SPLIT_NAMES
from ..settings import Part, Role
from .decoding import READ_BLOCK_BYTES, detect_encoding
from .files import iter_members
from .formats import FORMATS_BY_SUFFIX
from .label_files import pair_label_files
from .naming_conventions import parse_split_name

# Above this count, each unlabelled text file is one document instead of one text per line.
MAX_LINE_FORMAT_FILES = 20

_TABLE_SUFFIXES = tuple(FORMATS_BY_SUFFIX)
_NOT_DATA = re.compile(
    r"(^|[/.])(readme|licen[cs]e|thumbs\.db|desktop\.ini|sample_?submission)[^/]*$"
    r"|(^|/)(dataset_(infos?|dict)|state)\.json$"
    r"|\.(md|py|ipynb|sh|log|ya?ml|pdf|png|jpe?g|gif|docx?|npy|pkl|zip)$",
    re.IGNORECASE,
)


class _PathInfo(NamedTuple):
    """The properties inferred from a file's path."""

    role: Role | None
    class_name: str | None
    is_document: bool


def make_declared_layout(parts: Sequence[Part]) -> Callable[[str], Part | None]:
    """Return a function that maps a built-in dataset's file name to its `Part`, or to None."""
    patterns = [re.compile(f"(?:^|/)(?:{part.match})$", re.IGNORECASE) for part in parts]

    @cache
    def make_variant(index: int, split: str | None = None, label: str | None = None) -> Part:
        role = SPLIT_NAMES[split.lower()] if split else parts[index].role
        return parts[index].model_copy(update={"role": role, "class_name": label})

    def find_part(name: str) -> Part | None:
        for index, pattern in enumerate(patterns):
            if match := pattern.search(name):
                return make_variant(index, **match.groupdict())
        return None

    return find_part


def _is_table(name: str) -> bool:
    return name.lower().endswith(_TABLE_SUFFIXES)


@lru_cache(maxsize=1024)
def _parse_directories(directories: tuple[str, ...]) -> tuple[Role | None, str | None]:
    role = None
    classes = []
    for directory in directories:
        directory_role, remainder = parse_split_name(directory)
        role = directory_role or role
        if remainder:
            classes.append(remainder)
    return role, classes[0] if classes else None


def _parse_path(components: list[str], has_documents: bool) -> _PathInfo:
    *directories, file = components
    role, class_name = _parse_directories(tuple(directories))
    if has_documents and (class_name or role == "unlabeled") and not _is_table(file):
        return _PathInfo(role, class_name, True)
    has_suffix = _is_table(file) or file.lower().endswith((".txt", ".text"))
    file_role, stem = parse_split_name(PurePosixPath(file).stem if has_suffix else file)
    file_class = stem if has_suffix else stem.rpartition(".")[2]  # as in reviews.pos
    return _PathInfo(file_role or role, class_name or file_class or None, False)


def _parse_paths(names: list[str], label_file_pairs: dict[str, str]) -> dict[str, _PathInfo]:
    levels = zip(*(name.split("/")[:-1] for name in names), strict=False)
    common_depth = len(list(takewhile(lambda level: len(set(level)) == 1, levels)))
    paths = {name: name.split("/")[common_depth:] for name in names}
    # The only file of a directory, or one named like pos/train.txt, has one text per line.
    nested_paths = [components for components in paths.values() if len(components) > 1]
    has_shared_directories = len({tuple(components[:-1]) for components in nested_paths}) < len(
        nested_paths
    )
    has_documents = (
        has_shared_directories
        and not label_file_pairs
        and not all(parse_split_name(components[-1])[0] for components in nested_paths)
    )
    return {name: _parse_path(components, has_documents) for name, components in paths.items()}


def _select_data_files(
    path_infos: dict[str, _PathInfo], role: Role, label_file_pairs: dict[str, str]
) -> list[str]:
    """Select the documents if they outnumber the tables, else the tables, else all files."""
    names = list(path_infos)
    has_role_name = any(path_info.role == role for path_info in path_infos.values())
    if role == "train" and has_role_name:
        names = [name for name in names if path_infos[name].role]
    elif role != "unlabeled" and has_role_name:
        names = [name for name in names if path_infos[name].role == role]
    documents = [name for name in names if path_infos[name].is_document]
    tables = {name for name in names if _is_table(name) or name in label_file_pairs}
    if len(documents) > len(tables):
        has_unlabeled = any(path_infos[name].role == "unlabeled" for name in documents)
        extra_roles = set() if has_unlabeled else {"unlabeled"}
        return [
            name
            for name in names
            if path_infos[name].is_document or path_infos[name].role in extra_roles
        ]
    if not tables:
        return names
    table_roles = {path_infos[name].role for name in tables} - {"unlabeled"}
    return [
        name
        for name in names
        if name in tables or path_infos[name].role not in table_roles | {None}
    ]


def _read_document_blocks(path: Path, names: set[str]) -> Iterator[bytes]:
    """Yield concatenated documents: one short text is insufficient to detect an encoding."""
    block = bytearray()
    for member in iter_members(path):
        if member.name in names:
            with member.open() as stream:
                block += stream.read(READ_BLOCK_BYTES)
            if len(block) >= READ_BLOCK_BYTES:
                yield bytes(block)
                block.clear()
    if block:
        yield bytes(block)


def infer_layout(
    path: Path, role: Role, read_options: Part, diagnostics: ReadDiagnostics
) -> dict[str, Part]:
    """Map each data file to its `Part`: a whole dataset, a split, a class or one document."""
    all_names = [member.name for member in iter_members(path, diagnostics)]
    names = [name for name in all_names if not _NOT_DATA.search(name)] or all_names
    if len(names) <= 1:
        return dict.fromkeys(names, read_options.model_copy(update={"role": role}))

    label_file_pairs = pair_label_files(names) if len(names) <= 10 * MAX_LINE_FORMAT_FILES else {}
    path_infos = _parse_paths(
        [name for name in names if name not in label_file_pairs.values()], label_file_pairs
    )
    if len({path_info.role for path_info in path_infos.values()}) == 1:  # shards of one split
        path_infos = {name: path_info._replace(role=None) for name, path_info in path_infos.items()}
    selected_names = _select_data_files(path_infos, role, label_file_pairs)
    is_one_text_per_file = (
        role == "unlabeled"
        and len(names) > MAX_LINE_FORMAT_FILES
        and not any(map(_is_table, names))
    )
    documents = {
        name for name in selected_names if is_one_text_per_file or path_infos[name].is_document
    }
    encoding = read_options.encoding
    if documents and not encoding:
        encoding = detect_encoding(_read_document_blocks(path, documents), str(path))
        diagnostics.record_detection("Encoding", f"the texts in {path.name}", encoding)

    def get_role(name: str) -> Role:
        return path_infos[name].role or role if role == "train" else role

    # Names that differ only in the split (reviews_train, reviews_test) are not class names.
    classes = {path_infos[name].class_name for name in selected_names if get_role(name) == role}

    @cache
    def make_part(
        role: Role, class_name: str | None, is_document: bool, labels: str | None
    ) -> Part:
        updates: dict[str, object] = {"role": role, "label_file": labels}
        if is_document:
            updates |= {"format": "document", "encoding": encoding}
        if is_document or (len(classes) > 1 and class_name in classes):
            updates["class_name"] = class_name
        return read_options.model_copy(update=updates)

    if role == "train":
        for split in dict.fromkeys(map(get_role, selected_names)):
            files = [name for name in selected_names if get_role(name) == split]
            diagnostics.record_detection("Split", format_names(files, 3), split)
    labels = {} if role == "unlabeled" else label_file_pairs
    return {
        name: make_part(
            get_role(name), path_infos[name].class_name, name in documents, labels.get(name)
        )
        for name in selected_names
    }
