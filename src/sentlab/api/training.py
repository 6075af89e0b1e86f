"""The implementation of `sentlab.train`."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from os import PathLike
from pathlib import Path
from typing import Any

from ..config.composing import compose_config, convert_to_overrides
from ..config.overrides import quote_literal
from ..data.in_memory import store_records
from ..data.settings import DataSettings
from ..errors import SentlabError
from ..inference.frames import DataFrameOrigin
from ..inference.trained import TrainedModel
from ..runs.run import execute_run
from ..utils.progress import use_notebook_logging
from .frames import (
    Rows,
    build_rows_from_columns,
    build_rows_from_frame,
    collect_lazy_frame,
    is_frame,
)


def _store_rows(rows: Rows) -> str:
    """Write `rows` to a text store, and return its path quoted as an override value."""
    return quote_literal(str(store_records(*rows)))


@use_notebook_logging()
def train_model(
    overrides: Iterable[object],
    config: Mapping[str, Any] | None,
    data: object,
    texts: Iterable[str] | None,
    labels: Iterable[object] | None,
    unlabeled: Iterable[str] | None,
    output_directory: str | PathLike[str] | None,
) -> TrainedModel:
    string_overrides = [override for override in overrides if isinstance(override, str)]
    frames = [
        collect_lazy_frame(value)
        for value in (*overrides, data)
        if not isinstance(value, str | None)
    ]
    if isinstance(data, str | PathLike):
        raise SentlabError(
            f"data takes a DataFrame, but got {data!r}. "
            'For a file, pass "data=file", "data.path=FILE".'
        )
    if not all(map(is_frame, frames)):
        raise SentlabError(
            'Overrides are strings, and data is a DataFrame: train("model=svm", data=table), '
            'or train("model=svm", texts=..., labels=...).'
        )
    if len(frames) + (texts is not None or labels is not None) > 1:
        raise SentlabError(
            "Pass either one DataFrame, or texts and labels. "
            'Name its columns with "data.text=review", "data.label=stars".'
        )
    if (texts is None) != (labels is None):
        raise SentlabError("Pass both texts and labels, as lists, or pass a DataFrame as data=.")

    all_overrides = [*(convert_to_overrides(config) if config else ()), *string_overrides]
    is_saved_config = config is not None and "if_large" in config  # it lists every option
    user_overrides = string_overrides if is_saved_config else list(all_overrides)
    if frames:
        settings = DataSettings.parse(compose_config(["data=file", *all_overrides])["data"], "data")
        all_overrides = [
            "data=file",
            f"data.path={_store_rows(build_rows_from_frame(frames[0], settings))}",
            *all_overrides,
        ]
    elif texts is not None:
        all_overrides = [
            "data=file",
            f"data.path={_store_rows(build_rows_from_columns(texts, labels))}",
            *all_overrides,
        ]
    if unlabeled is not None:
        all_overrides.append(
            f"data.unlabeled_path={_store_rows(build_rows_from_columns(unlabeled, None))}"
        )
    run_config = compose_config(all_overrides, user_overrides=user_overrides)
    run_directory = Path(
        output_directory or f"outputs/{datetime.now():%Y-%m-%d_%H-%M-%S_%f}_python"
    )
    execute_run(run_config, run_directory, all_overrides)
    model = TrainedModel(run_directory, run_config["device"])
    model.origin = DataFrameOrigin.from_values(frames[0] if frames else texts)
    return model
