"""Read Parquet and Arrow files as rows of cells."""

import json
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

from ...errors import SentlabError
from .files import check_compression_ratio
from .records import NumberedRow


def _convert_column(column: pa.Array) -> list[object]:
    try:
        return column.to_pylist()
    except ValueError, OverflowError, KeyError:  # outside the range of `datetime`
        if pa.types.is_temporal(column.type):
            if pa.types.is_timestamp(column.type):
                column = column.cast(pa.timestamp(column.type.unit))  # its zone may be unknown
            return column.cast(pa.string()).to_pylist()
        return [column.slice(index, 1).to_string() for index in range(len(column))]


def _read_class_names(schema: pa.Schema) -> dict[str, dict[object, str]]:
    """Return the id-to-name mapping of each Hugging Face `ClassLabel` column."""
    try:
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
    except TypeError, KeyError, ValueError:
        return {}
    return {
        column: {-1: "", **dict(enumerate(feature["names"]))}
        for column, feature in features.items()
        if isinstance(feature, dict) and feature.get("names")
    }


def _read_batches(file: Path, file_format: str) -> Iterator[pa.RecordBatch]:
    if file_format == "parquet":
        import pyarrow.parquet as pq

        with pq.ParquetFile(file) as table:
            yield from table.iter_batches(256)
        return
    with pa.OSFile(str(file)) as source:
        is_stream = source.read(6) != b"ARROW1"
        source.seek(0)
        if is_stream:
            yield from pa.ipc.open_stream(source)
        else:
            reader = pa.ipc.open_file(source)
            yield from map(reader.get_batch, range(reader.num_record_batches))


def read_arrow_rows(
    file: Path, file_format: str, location: str, name_classes: bool
) -> Iterator[NumberedRow]:
    """Yield the column names as row 0, then the rows."""
    row_number = 0
    byte_count = 0
    class_names = None
    try:
        for batch in _read_batches(file, file_format):
            if class_names is None:
                class_names = _read_class_names(batch.schema) if name_classes else {}
                yield 0, batch.schema.names
            byte_count += batch.nbytes
            check_compression_ratio(location, file.stat().st_size, byte_count)
            columns = list(map(_convert_column, batch.columns))
            for index, column in enumerate(batch.schema.names):
                if names := class_names.get(column):
                    columns[index] = [names.get(value, value) for value in columns[index]]
            for cells in zip(*columns, strict=True):
                row_number += 1
                yield row_number, cells
    except (pa.ArrowException, OSError) as error:
        raise SentlabError(
            f"{location} is not a readable {file_format.title()} file. Export it again."
        ) from error
