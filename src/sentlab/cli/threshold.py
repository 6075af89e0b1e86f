"""`sentlab threshold`: select a run's decision threshold for a target precision or recall."""

import argparse
from pathlib import Path

from ..errors import SentlabError


def _parse_fraction(text: str) -> float:
    fraction = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    if not 0 < fraction <= 1:
        raise argparse.ArgumentTypeError(f"expected a fraction such as 0.95 or 95%, got {text!r}")
    return fraction


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(
        "sentlab threshold",
        description="Choose, on a run's validation predictions, from what probability a label is "
        "predicted. The run itself is never changed.",
    )
    parser.add_argument("run", type=Path, help="a run directory")
    parser.add_argument("--label", required=True)
    target_group = parser.add_mutually_exclusive_group(required=True)
    target_group.add_argument("--precision", type=_parse_fraction, help="such as 0.95")
    target_group.add_argument("--recall", type=_parse_fraction)
    parser.add_argument(
        "--confidence",
        type=lambda text: None if text == "null" else _parse_fraction(text),
        default=0.9,
        help="the probability that the target holds on new texts (default: 0.9), or null",
    )
    parser.add_argument("--out", type=Path, help="the output directory for the thresholded run")
    options = parser.parse_args(arguments)

    from ..pipelines.threshold_targets import (
        ThresholdTarget,
        describe_threshold,
        get_threshold_caveat,
    )
    from ..workflows.thresholds import ThresholdedRun

    target = ThresholdTarget.parse(
        {name: getattr(options, name) for name in ThresholdTarget.model_fields}
    )
    run = ThresholdedRun(options.run.expanduser(), target)
    if caveat := get_threshold_caveat(run.report):
        raise SentlabError(f"Nothing was saved, since {caveat}.")
    if options.out:
        run.save(options.out.expanduser())
    # Without --out, hide the test scores so that they cannot bias the choice of target.
    lines = list(describe_threshold(run.report if options.out else run.report | {"test": None}))
    lines.append(
        f"run         {options.out}"
        if options.out
        else "Nothing was saved. Add --out DIRECTORY to save it as a run, with its test scores."
    )
    print("\n".join(lines))
