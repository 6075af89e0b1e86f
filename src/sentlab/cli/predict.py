"""`sentlab predict`: write one output row per input row, in constant memory."""

import io
import logging
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, cast

from ..data.readers.decoding import read_stream_lines
from .arguments import build_model_parser, parse_positive_int

if TYPE_CHECKING:
    from ..data.readers.records import Record
    from ..data.settings import Part
    from ..inference.streaming import StreamPredictor

log = logging.getLogger(__name__)


def _read_pipe_batches(stream: io.BufferedIOBase, read_options: Part) -> Iterator[Iterable[Record]]:
    """Yield the lines of `stream` as they arrive, or a table's rows after end of file."""
    from ..data.readers.paths import stream_rows
    from ..data.readers.records import Record
    from ..utils.locations import make_cache_directory

    name = "standard input"
    if read_options.text or read_options.delimiter:
        with tempfile.TemporaryDirectory(dir=make_cache_directory("unpacked")) as directory:
            with Path(directory, name).open("wb") as temporary_file:
                shutil.copyfileobj(stream, temporary_file)
            yield stream_rows(Path(directory, name), read_options, log.info)
        return

    def log_encoding(encoding: str) -> None:
        log.info("Encoding of %s: %s", name, encoding)

    line_count = 0
    for lines in read_stream_lines(stream, read_options.encoding, name, log_encoding):
        numbered = enumerate(lines, line_count + 1)
        yield [Record(line_number, line, "", "unlabeled", name) for line_number, line in numbered]
        line_count += len(lines)


def _predict_input(predictor: StreamPredictor, file: str | None, read_options: Part) -> None:
    from ..data.readers.paths import stream_rows

    path = Path(file or "-")
    if file in (None, "-"):
        predictor.predict_pipe(
            _read_pipe_batches(cast(io.BufferedIOBase, sys.stdin.buffer), read_options)
        )
    elif path.is_fifo() or path.is_char_device():
        with path.open("rb") as stream:
            predictor.predict_pipe(_read_pipe_batches(stream, read_options))
    else:
        predictor.predict_file(stream_rows(path, read_options, log.info))


def main(arguments: list[str]) -> None:
    parser = build_model_parser("predict", "Label plain lines, or any file that data=file reads.")
    parser.add_argument("file", nargs="?", help="default: plain lines on standard input")
    parser.add_argument("--text", action="append", help="the text column's name or number")
    parser.add_argument("--encoding", help="the input encoding; default: detected")
    parser.add_argument("--delimiter", help="what separates a row's cells, such as @ or tab")
    parser.add_argument(
        "--quotes", choices=["true", "false"], help="whether quotes enclose cells or are just text"
    )
    parser.add_argument(
        "--keep-columns", action="store_true", help="repeat the input in the output"
    )
    parser.add_argument("--format", choices=["jsonl", "csv"], default="jsonl")
    parser.add_argument(
        "--to-label",
        type=parse_positive_int,
        metavar="N",
        help="list only the N rows most worth labelling next, with their row numbers",
    )
    options = parser.parse_intermixed_args(arguments)
    sys.setswitchinterval(2e-4)  # otherwise the reader thread's GIL time stalls prediction

    from ..data.settings import Part
    from ..inference.streaming import StreamPredictor
    from ..inference.uncertainty_sampling import UncertaintySampler
    from ..inference.writers import make_csv_writer, make_json_writer
    from ..serialization.saving import SavedModel

    saved_model = SavedModel.from_path(Path(options.run).expanduser())
    read_flags = {
        name: getattr(options, name) for name in ("text", "encoding", "delimiter", "quotes")
    }
    read_options = Part.parse(
        {**read_flags, "flags": True, "training_columns": saved_model.training_columns}
    )
    make_writer = make_csv_writer if options.format == "csv" else make_json_writer
    write_predictions = make_writer(
        bool(options.keep_columns or options.to_label), saved_model.description["classes"]
    )
    sampler = UncertaintySampler(options.to_label) if options.to_label else None
    predictor = StreamPredictor(
        saved_model, options.device, sampler.add_records if sampler else write_predictions
    )
    _predict_input(predictor, options.file, read_options)
    if sampler and sampler.records:
        write_predictions(
            sampler.get_records_with_locations(options.keep_columns), sampler.decisions
        )
