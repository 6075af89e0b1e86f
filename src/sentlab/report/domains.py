"""Read the results that `sentlab evaluate` saved in run directories, and name their datasets."""

import json
import logging
from collections.abc import Callable
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path, PurePath
from typing import Any

from ..runs.store.reading import Run
from ..utils.cache import compute_fingerprint
from .grouping import group_by_key

log = logging.getLogger(__name__)

Domain = tuple[str, str]  # a dataset's name, and a hash of its texts and labels


@dataclass(frozen=True)
class Evaluation:
    domain: Domain
    settings: dict[str, Any]  # the `data` section that it was read with
    scores: dict[str, Any]
    excluded_count: int
    total_count: int


def _read_evaluation(path: Path) -> Evaluation | None:
    try:
        result = json.loads(path.read_bytes())
        # Version 0.2.0 stored no fingerprint.
        fingerprint = result.get("fingerprint") or compute_fingerprint(result["data"])
        excluded_count = result["left_out_as_trained_on"]
        return Evaluation(
            domain=(result["name"], fingerprint),
            settings=result["data"],
            scores=dict(result["test"]),
            excluded_count=excluded_count,
            total_count=excluded_count + result["scored"],
        )
    except OSError, ValueError, KeyError, TypeError, AttributeError:
        log.warning("Not read: %s is not a result of sentlab evaluate.", path)
        return None


def read_evaluations(runs: list[Run]) -> list[Evaluation]:
    """Read each run's results, one for each domain."""
    evaluations: list[Evaluation] = []
    for run in runs:
        run_evaluations = filter(
            None, map(_read_evaluation, sorted(run.directory.glob("evaluations/*.json")))
        )
        evaluations += {result.domain: result for result in run_evaluations}.values()
    return sorted(evaluations, key=lambda result: result.domain)


def _format_directories(same_name_evaluations: list[Evaluation]) -> list[str]:
    """Format each dataset's parent directory, without the common path prefix."""
    directories = [
        PurePath(result.settings["path"] or "").parent.parts for result in same_name_evaluations
    ]
    levels = zip(*directories, strict=False)
    common_prefix_length = len(list(takewhile(lambda names: len(set(names)) == 1, levels)))
    return [
        f"in {'/'.join(parts[common_prefix_length:])}" if parts[common_prefix_length:] else ""
        for parts in directories
    ]


def _format_options(same_name_evaluations: list[Evaluation]) -> list[str]:
    """Format each evaluation's values of the data options that differ."""
    keys = dict.fromkeys(key for result in same_name_evaluations for key in result.settings)
    differing_keys = [
        key
        for key in keys
        if key not in ("path", "source")
        and len({str(result.settings.get(key)) for result in same_name_evaluations}) > 1
    ]
    return [
        " ".join(
            f"{key}={result.settings[key]}" for key in differing_keys if result.settings.get(key)
        )
        for result in same_name_evaluations
    ]


def _format_versions(same_name_evaluations: list[Evaluation]) -> list[str]:
    return [f"version {result.domain[1][:6]}" for result in same_name_evaluations]


def build_domain_names(evaluations: list[Evaluation]) -> dict[Domain, str]:
    """Name each domain by its dataset, adding directory, options and version until it is unique."""
    evaluation_by_domain = {result.domain: result for result in evaluations}
    names = {domain: domain[0] for domain in evaluation_by_domain}
    format_details: Callable[[list[Evaluation]], list[str]]
    for format_details in (_format_directories, _format_options, _format_versions):
        for same_name_evaluations in group_by_key(
            evaluation_by_domain.values(), lambda result: names[result.domain]
        ):
            if len(same_name_evaluations) > 1:
                for result, detail in zip(
                    same_name_evaluations, format_details(same_name_evaluations), strict=True
                ):
                    names[result.domain] = f"{names[result.domain]} {detail}".rstrip()
    return names
