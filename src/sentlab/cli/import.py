"""`sentlab import`: import another system's predictions as a run."""

import argparse
from pathlib import Path

from ..data.settings import Part
from ..workflows.importing import ExternalSystem, import_predictions


def _parse_renames(text: str) -> dict[str, str]:
    pairs = [pair.rpartition("=") for pair in text.split(",")]
    if not all(old and new for old, _, new in pairs):
        raise argparse.ArgumentTypeError(
            f"expected pairs such as 0=negative,1=positive, got {text!r}"
        )
    return {old: new for old, _, new in pairs}


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "sentlab import",
        description="Make a run of another system's predictions for RUN's test texts.",
    )
    add_argument = parser.add_argument
    add_argument(
        "run", type=Path, help="a finished run, whose test_texts.parquet holds those texts"
    )
    add_argument(
        "file", type=Path, help="the texts, with predicted labels or each class's probability"
    )
    add_argument("--name", required=True, help="of the system's row in a report")
    add_argument(
        "--seed", type=int, help="of this run of the system; without it, it is deterministic"
    )
    add_argument(
        "--pretrained", action="store_true", help="the system builds on a pretrained model"
    )
    add_argument(
        "--in-order", action="store_true", help="the rows follow those of test_texts.parquet"
    )
    add_argument("--label", metavar="COLUMN", help="the column of predicted labels")
    add_argument(
        "--rename",
        type=_parse_renames,
        default={},
        help="the file's classes: 0=negative,1=positive",
    )
    add_argument("--encoding", help="by default it is detected")
    add_argument("--delimiter", help="between a row's cells; by default it is detected")
    add_argument("--quotes", choices=["true", "false"], help="whether quotes enclose cells")
    add_argument("--out", type=Path, help="the new run directory; default: next to RUN")
    return parser


def main(arguments: list[str]) -> None:
    options = _build_parser().parse_args(arguments)

    read_options = {name: getattr(options, name) for name in ("encoding", "delimiter", "quotes")}
    system = ExternalSystem(
        name=options.name,
        file=options.file,
        seed=options.seed,
        pretrained=options.pretrained,
        in_order=options.in_order,
        label_column=options.label,
        renames=options.rename,
        reader_settings=Part.parse(read_options | {"flags": True}),
    )
    run = import_predictions(options.run, system, options.out)
    scores = run.metrics["test"]
    print(f"test        accuracy {scores['accuracy']:.2%}  macro F1 {scores['macro_f1']:.2%}")
    if options.seed is None:
        print("note        taken as deterministic; for a system with seeds, give each with --seed")
    if not options.pretrained:
        print("note        ranked with models trained from scratch, since --pretrained is not set")
    print(f"run         {run.directory}")
