"""`sentlab audit`: list the rows whose labels are most likely wrong."""

import argparse
import logging
from pathlib import Path

from ..errors import SentlabError
from ..utils.output_directory import OutputDirectory
from .arguments import parse_positive_int

log = logging.getLogger(__name__)

DEFAULT_FOLD_COUNT = 10
LARGE_DATA_FOLD_COUNT = 4  # a larger training fraction gains little on large data
LARGE_DATA_ROW_COUNT = 20_000


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "sentlab audit", description="List the labelled rows, with likely label errors first."
    )
    parser.add_argument(
        "overrides", nargs="+", help="as for train, such as data=file data.path=reviews.csv"
    )
    parser.add_argument("--out", type=Path, default=Path("suspects.csv"), help="a CSV file")
    parser.add_argument("--top", type=parse_positive_int, metavar="N", help="default: every row")
    parser.add_argument(
        "--folds",
        type=parse_positive_int,
        help=f"default: {DEFAULT_FOLD_COUNT}, or fewer for many rows",
    )
    return parser


def main(arguments: list[str]) -> None:
    options = _build_parser().parse_intermixed_args(arguments)
    if options.folds and not 2 <= options.folds <= 1000:
        raise SentlabError(f"--folds must be from 2 to 1000, but is {options.folds}.")
    output_path = options.out.expanduser()
    output_directory = OutputDirectory(output_path.parent, "name another file with --out")
    output_directory.check_conflicts([output_path.name])

    from ..config.composing import compose_config
    from ..config.overrides import get_override_keys
    from ..data.corpus import load_corpus
    from ..data.diagnostics import describe_diagnostics
    from ..runs.fitting import use_runtime
    from ..runs.settings import RunSettings
    from ..utils.progress import use_log_level
    from ..workflows.audit import audit_labels

    override_keys = get_override_keys(options.overrides)
    defaults = ["data=file"] * ("data" not in override_keys)
    is_default_model = not override_keys & {"model", "experiment", "featurizer"}
    defaults += ["experiment=audit"] * is_default_model
    config = compose_config([*defaults, *options.overrides], user_overrides=options.overrides)
    settings = RunSettings.from_config(config)
    with use_runtime(settings):
        corpus = load_corpus(settings.data)
        for line in describe_diagnostics(corpus.diagnostics):
            log.info("%s", line)
        is_large = (corpus.labels >= 0).sum() - len(corpus.phrases) >= LARGE_DATA_ROW_COUNT
        n_folds = options.folds or (LARGE_DATA_FOLD_COUNT if is_large else DEFAULT_FOLD_COUNT)
        with use_log_level(logging.WARNING):  # each fold would repeat the training log
            result = audit_labels(settings, corpus, n_folds, mark_negations=is_default_model)
    with output_directory.open_atomic_path(output_path.name) as temporary_path:
        result.write_csv(temporary_path, options.top)

    suspect_count = (result.suspicion > 0).sum()
    print(
        f"The model would give {suspect_count:,} of {len(result.rows):,} rows "
        "another label. That counts "
        f"its own mistakes too, so read {output_path} from the top, and stop when "
        "the labels look right."
    )
