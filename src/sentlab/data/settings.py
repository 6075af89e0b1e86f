"""The schema of a dataset's YAML file and of the `data.*` options."""

import codecs
import re
import shlex
from typing import Annotated, Literal, TypedDict

from pydantic import AfterValidator, BeforeValidator

from ..settings import Section, to_list

Role = Literal["train", "validation", "test", "unlabeled"]
Format = Literal[
    "auto", "delimited", "json", "parquet", "arrow", "excel", "lines", "document", "trees"
]

FROM_FILE_NAME = "from_file_name"  # as data.label: each file or sheet is named for its class
NO_COLUMN = "none"  # as data.split, data.group or data.id: use no column, whatever its name
DELIMITER_NAMES = {"tab": "\t", "space": " ", "comma": ",", "semicolon": ";"}
_UNQUOTED_VALUE_PATTERN = r"[\w@]+(\.\w+)*"  # needs no quoting in a shell or in Hydra


def _validate_encoding(name: str) -> str:
    try:
        b"".decode(name), "a".encode(name)
    except LookupError:
        raise ValueError("Name an encoding such as utf-8, utf-16, gbk or cp1252") from None
    canonical_name = codecs.lookup(name).name
    # Use supersets, which also decode files that are commonly mislabelled with these encodings.
    return {"utf-8": "utf-8-sig", "gb2312": "gb18030", "gbk": "gb18030"}.get(
        canonical_name, canonical_name
    )


def _validate_delimiter(name: str) -> str:
    delimiter = DELIMITER_NAMES.get(name.lower(), name.replace("\\t", "\t"))
    if not delimiter or re.search(r'["\r\n]', delimiter) or delimiter.isalnum():
        raise ValueError(
            "Use tab, space, comma, semicolon, or the separator itself, "
            "which cannot be alphanumeric or contain a double quote or a newline"
        )
    return delimiter


def _validate_bin_edges(edges: list[float]) -> list[float]:
    if not edges or edges != sorted(set(edges)):
        raise ValueError("List the bin edges in strictly increasing order, such as [-0.05,0.05]")
    return edges


def _stringify_labels(labels: object) -> object:
    """Convert keys and values to strings, since YAML parses `true` and `1` as bool and int."""
    if not isinstance(labels, dict):
        return labels
    return {
        str(source_label): None if target_label is None else str(target_label)
        for source_label, target_label in labels.items()
    }


Encoding = Annotated[str, AfterValidator(_validate_encoding)]
Delimiter = Annotated[str, AfterValidator(_validate_delimiter)]
LabelMap = Annotated[dict[str, str | None], BeforeValidator(_stringify_labels)]
BinEdges = Annotated[list[float], BeforeValidator(to_list), AfterValidator(_validate_bin_edges)]
ColumnNames = Annotated[list[str], BeforeValidator(to_list)]


class TrainingColumns(TypedDict):
    """The names of the columns that a model was trained on, and the `data.bins` of its labels."""

    text: list[str]
    label: str | None
    column_count: int  # of the training table
    bins: list[float] | None


class ReadOptions(Section):
    """Options for reading one file. Those that are None are inferred from the file."""

    text: ColumnNames | None = None
    label: str | None = None
    split: str | None = None
    id: str | None = None
    group: str | None = None
    encoding: Encoding | None = None
    delimiter: Delimiter | None = None
    quotes: bool | None = None  # whether quotes enclose cells or are literal characters
    training_columns: TrainingColumns | None = None  # saved; `text` and `label` override it


class Part(ReadOptions):
    """The read options for the dataset files that `match` selects."""

    match: str = ""  # a pattern for the end of the path; may capture `split` and `label`
    format: Format = "auto"
    role: Role = "train"
    class_name: str | None = None  # the default label for unlabelled rows
    label_file: str | None = None  # a separate file with the labels of these rows
    name_classes: bool = True  # use the names that a file stores for its class numbers
    header: bool | None = None
    where: dict[str, str] | None = None  # keep only the rows with these values
    labels: LabelMap | None = None
    every_row: bool = False  # for prediction: keep empty rows, and every cell of each row
    needs_text: bool = True  # false for a table of predictions, of which only the cells are used
    escapes: bool = False  # the text holds \n, \" and \uXXXX
    flags: bool = False  # the command takes `--text NAME` rather than `data.text=NAME`

    @property
    def text_names(self) -> list[str]:
        """The text columns from `text`, falling back to `training_columns`."""
        return self.text or (self.training_columns["text"] if self.training_columns else [])

    def format_option(self, name: str, value: str) -> str:
        """Format option `name` with `value` in the shell syntax of the running command."""
        if self.flags:
            is_plain = re.fullmatch(_UNQUOTED_VALUE_PATTERN, value)
            return f"--{name} {value if is_plain else shlex.quote(value)}"
        if re.fullmatch(_UNQUOTED_VALUE_PATTERN, value):
            return f"data.{name}={value}"
        return shlex.quote(f'data.{name}="{value.replace(chr(92), 2 * chr(92))}"')


class Source(Section):
    """A dataset's origin. If `parts` is empty, its layout is inferred from its files."""

    file: str | None = None
    unpacked: str | None = None  # the file or directory that extracting `file` creates
    bundled: bool = False
    url: str | None = None
    sha256: str | None = None
    rows: dict[Role, int] | None = None  # the official counts
    missing: str = "Add data.path=FILE."
    caveat: str | None = None
    ordered: bool = False  # its numeric labels are ratings, not codes
    parts: tuple[Part, ...] = ()


class DataSettings(ReadOptions):
    name: str
    source: Source
    path: str | None
    validation_path: str | None
    test_path: str | None
    unlabeled_path: str | None
    labels: LabelMap | None
    order: list[str] | None
    language: str | None
    bins: BinEdges | None = None
    phrases: bool = False
