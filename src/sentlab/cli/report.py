"""`sentlab report`: tables, significance and figures over any runs."""

import argparse
from pathlib import Path

from ..evaluation.metrics import list_comparable_metrics
from ..report.writing import write_report


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(
        "sentlab report", description="Compare the runs in these directories."
    )
    parser.add_argument("folders", nargs="*", type=Path, default=[Path("outputs")])
    parser.add_argument("--baseline", metavar="NAME", help="the row to test the others against")
    parser.add_argument(
        "--metric",
        default="accuracy",
        help=f"to compare on: {', '.join(list_comparable_metrics())}, or a plugin's",
    )
    parser.add_argument("--level", type=float, default=0.05, help="of significance; default 0.05")
    parser.add_argument("--out", type=Path, help="default: report, in the first directory")
    options = parser.parse_intermixed_args(arguments)

    output_directory = options.out or options.folders[0] / "report"
    print(
        write_report(
            options.folders, output_directory, options.level, options.metric, options.baseline
        )
    )
    print(f"\nWritten to {output_directory}. Open report.html; table.tex holds the first table.")
    if options.baseline is None:
        print("For significance marks in that table, name one of its rows with --baseline NAME.")
