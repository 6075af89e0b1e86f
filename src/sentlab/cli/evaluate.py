"""`sentlab evaluate`: score a model on new labelled data."""

import json
import logging
import re
from importlib.resources import files
from pathlib import Path

from .. import load
from ..config.overrides import quote_literal
from ..runs.store.reading import format_dataset_name
from .arguments import build_model_parser

log = logging.getLogger(__name__)

_SUMMARY_TEMPLATE = """\
{name}: {scored:,} texts scored; {left_out_as_trained_on:,} left out, \
as the model trained on them or on near-copies
accuracy {accuracy:.2%}  macro F1 {macro_f1:.2%}  calibration error {calibration_error:.2%}"""
_THRESHOLD_TEMPLATE = (
    "{label!r} from a probability of {probability:.4g}: "
    "precision {precision:.2%}  recall {recall:.2%}"
)


def _build_data_overrides(arguments: list[str]) -> list[str]:
    source = arguments[0]
    if re.match(r"data[.=]", source) and "=" in source:
        return ["data=file", *arguments]
    if (
        not Path(source).exists()
        and files("sentlab.configs").joinpath(f"data/{source}.yaml").is_file()
    ):
        return [f"data={source}", *arguments[1:]]
    return ["data=file", f"data.path={quote_literal(source)}", *arguments[1:]]


def main(arguments: list[str]) -> None:
    parser = build_model_parser(
        "evaluate", "Score a model on labelled data that it did not train on."
    )
    parser.add_argument(
        "data", nargs="+", help="a file or a dataset's name, then any data.KEY=VALUE options"
    )
    parser.add_argument("--json", action="store_true", help="print every score")
    options = parser.parse_intermixed_args(arguments)

    from ..config.composing import compose_config
    from ..config.unused_options import build_unused_error
    from ..data.diagnostics import describe_diagnostics
    from ..data.settings import DataSettings
    from ..inference.scoring import evaluate_model, save_result

    overrides = _build_data_overrides(options.data)
    for override in overrides:
        if "=" in override and not re.match(r"\+*data[.=]", override):
            raise build_unused_error(override, "evaluate reads only data options")
    config = compose_config(overrides)
    model = load(options.run, options.device)
    name = format_dataset_name(config) + " relabelled" * bool(config["data"]["labels"])
    result = {
        "name": name,
        "data": config["data"],
        **evaluate_model(model, DataSettings.parse(config["data"], "data")),
    }
    for line in describe_diagnostics(result):
        log.info("%s", line)
    if model.metrics:  # only a run stores results, for its report's table of domains
        save_result(model.folder, result)
    if options.json:
        print(json.dumps(result, ensure_ascii=False, indent=2))
        return
    print(_SUMMARY_TEMPLATE.format(**result, **result["test"]))
    if threshold := model.threshold:
        print(
            _THRESHOLD_TEMPLATE.format(
                **threshold, **result["test"]["per_class"][threshold["label"]]
            )
        )
