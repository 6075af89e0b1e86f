"""`sentlab train`: compose the config with Hydra, and pass it to `execute_run`."""

import hashlib
import json
import logging
import os
import re
import shlex
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

import hydra
from hydra.conf import HydraConf
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from ..config.command_line import TrainCommand, parse_train_command
from ..config.loading import (
    CONFIG_SOURCE,
    PRIMARY_CONFIG_NAME,
    list_config_groups,
    load_config,
    load_full_config,
    prepare_hydra_arguments,
    select_source_arguments,
)
from ..config.overrides import expand_sweep, get_key, get_override_keys
from ..errors import SentlabError
from ..plugins import format_plugin_options, load_plugins, requested_plugins, use_plugin
from ..runs.store.reading import is_run_directory, read_config, read_metrics
from .error_handling import exit_on_error

log = logging.getLogger(__name__)

_SMALL_CORPUS_CHARACTERS = 1_000_000  # training characters; SST and MR have fewer

_HELP_TEMPLATE = """\
Train a sentiment classifier. Choose from the groups and set any key:

  sentlab train model=simplified_cnn data=imdb seed=1 trainer.epochs=5
  sentlab train data=file data.path=reviews.csv
  sentlab train -m data=mr,sst2 seed=0,1,2
  sentlab train resume=outputs/RUN

{groups}

{config}"""


def _build_job_name(overrides: Iterable[str]) -> str:
    """Derive a deterministic job directory name from `overrides`."""
    normalized = [override.removeprefix("++") for override in overrides]
    full_name = ",".join(
        sorted(normalized, key=lambda override: (not override.startswith("model="), override))
    )
    name = re.sub(r"[^\w=,.-]+", "_", re.sub(r"=[^,]*[/\\]", "=", full_name))[:100] or "defaults"
    return (
        name
        if name == full_name
        else f"{name}_{hashlib.sha256(full_name.encode()).hexdigest()[:6]}"
    )


OmegaConf.register_resolver("job_name", _build_job_name, replace=True)


def _compare_with_baseline(scores: dict[str, Any]) -> str | None:
    """Return a note if test `scores` are at chance, or do not beat the majority class."""
    classes = {name: row for name, row in scores["per_class"].items() if row["support"]}
    if len(classes) < 2:
        return None
    name = max(classes, key=lambda name: classes[name]["support"])
    fraction = classes[name]["support"] / sum(row["support"] for row in classes.values())
    baseline = f"always predicting the majority class {name!r} has accuracy {fraction:.2%}"
    if sum(row["recall"] for row in classes.values()) <= 1 + 0.01 * len(classes):
        remedy = "check the labels, add data, or try another model"
        return f"no better than guessing ({baseline}): {remedy}"
    if scores["accuracy"] <= fraction + 1e-9:
        return f"no better than the majority class in accuracy: {baseline}"
    return None


def _suggest_pretrained_encoder(metrics: dict[str, Any]) -> str | None:
    """Suggest pretrained encoders for a small corpus, where they improve accuracy most."""
    data = metrics["data"]
    is_small = data["train"] * data["characters"]["median"] < _SMALL_CORPUS_CHARACTERS
    if not is_small or metrics.get("pretrained") or metrics.get("plan") or data["name"] == "demo":
        return None
    return "with so little text, a pretrained encoder is usually better: try experiment=auto"


def _format_summary(metrics: dict[str, Any], directory: Path) -> str:
    from ..pipelines.threshold_targets import describe_threshold, get_threshold_caveat
    from ..runs.planning import describe_member_weights

    lines = [""]
    fold_suffix = f"  (mean of {len(metrics['folds'])} folds)" if "folds" in metrics else ""
    for split in ("validation", "test"):
        if scores := metrics[split]:
            perplexity_suffix = (
                f"  perplexity {scores['perplexity']:.1f}" if "perplexity" in scores else ""
            )
            lines.append(
                f"{split:<11} accuracy {scores['accuracy']:.2%}  macro F1 {scores['macro_f1']:.2%}"
                + perplexity_suffix
                + fold_suffix
            )
    if near_duplicate_count := metrics["data"].get("test_near_copies"):
        deduplicated_scores = metrics["test_without_near_copies"]
        outcome = (
            f"without them, accuracy {deduplicated_scores['accuracy']:.2%}"
            if deduplicated_scores
            else "no others are left"
        )
        lines.append(
            f"near-copies {near_duplicate_count:,} test texts resemble training texts; {outcome}"
        )
    if threshold := metrics.get("threshold"):
        lines += describe_threshold(threshold)
    notes = (
        threshold and get_threshold_caveat(threshold),
        "folds" in metrics
        and "the saved model is the first fold's. For one that learns from all the data: "
        + shlex.join(
            ["sentlab", "refit", *format_plugin_options(requested_plugins), str(directory)]
        ),
        metrics["data"]["official"] is False
        and "not the official dataset, so not comparable with published scores",
        metrics["transductive"] and "transductive: training saw the test texts, without labels",
        metrics["data"]["caveat"],
        _compare_with_baseline(metrics["test"]),
        _suggest_pretrained_encoder(metrics),
    )
    lines += [f"note        {note}" for note in notes if note]
    if metrics.get("plan"):
        lines += [f"chose       {description}" for description in describe_member_weights(metrics)]
    stages = sorted(metrics["seconds"].items(), key=lambda stage: -stage[1])
    stage_times = ", ".join(f"{name} {seconds:.1f}" for name, seconds in stages[1:4])
    if compile_seconds := metrics.get("seconds_compiling"):
        stage_times += f"; {compile_seconds:.1f} of it compiling, once"
    lines.append(f"time        {metrics['seconds']['total']:.1f} s ({stage_times})")
    return "\n".join([*lines, f"run         {directory}"])


@contextmanager
def _report_run(directory: Path) -> Iterator[None]:
    """Print the summary of the run in the block, or after an interrupt the command to resume it."""
    try:
        yield
    except KeyboardInterrupt:
        command = shlex.join(
            ["sentlab", "train", *format_plugin_options(requested_plugins), f"resume={directory}"]
        )
        log.warning("To go on from here: %s", command)
        raise
    print(_format_summary(read_metrics(directory), directory), flush=True)


def _compute_objective(metrics: dict[str, Any], monitor: str) -> float:
    """Return the signed validation score that a search maximises; never a test score."""
    from ..evaluation.metrics import METRICS

    if metrics["validation"] is None:
        raise SentlabError(
            f"A search needs validation data for trainer.monitor={monitor}, but the run has none. "
            "Use a protocol with a validation split."
        )
    return metrics["validation"][monitor] * METRICS[monitor].sign


def _select_job_directory(directory: Path, config: dict[str, Any]) -> Path:
    """Return `directory`, or a sibling if its run has a different fingerprint or config."""
    record_paths = directory / "metrics.json", directory / "checkpoints" / "identity.json"
    if not (
        is_run_directory(directory) and any(record_path.exists() for record_path in record_paths)
    ):
        return directory

    from ..data.corpus import load_corpus
    from ..data.settings import DataSettings
    from ..runs.fingerprint import compute_run_fingerprint
    from ..utils.cache import compute_fingerprint

    fingerprint = compute_run_fingerprint(
        config, load_corpus(DataSettings.parse(config["data"], "data"))
    )
    if record_paths[0].exists():
        saved_fingerprint = read_metrics(directory).get("identity")
    else:
        saved_fingerprint = json.loads(record_paths[1].read_bytes())
    if saved_fingerprint == fingerprint and read_config(directory) == config:
        return directory
    log.info("%s had other code, data or defaults, so it is left as it is.", directory)
    return directory.with_name(f"{directory.name}_{compute_fingerprint(fingerprint, config)[:6]}")


def _check_sweep_directory(arguments: list[str]) -> None:
    """Reject a hydra.sweep.dir in which Hydra would overwrite an unrelated file."""
    expected_headers = {"multirun.yaml": b"hydra:", "optimization_results.yaml": b"name: optuna"}
    for override in arguments:
        key, _, directory = override.partition("=")
        for name, header in expected_headers.items() if key == "hydra.sweep.dir" else ():
            file = Path(directory.strip("'\""), name)
            if file.is_file() and not file.read_bytes().startswith(header):
                raise SentlabError(
                    f"{file} was not written by a sweep, and {override} would overwrite it. "
                    "Choose another hydra.sweep.dir."
                )


@contextmanager
def _translate_hydra_errors(overrides: list[str], is_sweep: bool = False) -> Iterator[None]:
    try:
        yield
    except (HydraException, OmegaConfBaseException) as error:
        from ..config.override_errors import translate_hydra_error

        raise translate_hydra_error(error, overrides, is_sweep) from error


@dataclass
class TrainJob:
    """The function that Hydra calls. A launcher pickles it, with all that a worker needs."""

    plugins: list[str]
    source_arguments: list[str]  # such as `--config-dir=...`, which Hydra does not pass on
    partial_keys: list[str]

    def __call__(self, config: DictConfig) -> float | None:
        for plugin in self.plugins:
            if plugin not in requested_plugins:
                use_plugin(plugin)
        hydra_config = HydraConfig.get()
        task_overrides = cast(
            list[str], OmegaConf.to_container(hydra_config.overrides.task, resolve=False)
        )
        overrides = [*self.source_arguments, *task_overrides]
        search = hydra_config.runtime.choices.get("search")
        # Record a search that a YAML file selected: this override identifies a trial.
        if search and "search" not in get_override_keys(overrides):
            overrides.append(f"search={search}")
        if hydra_config.mode == RunMode.MULTIRUN:
            return _run_sweep_job(config, hydra_config, overrides, self.partial_keys)
        directory = Path(hydra_config.runtime.output_dir)
        with _prepare_single_job(config, hydra_config, overrides) as values, _report_run(directory):
            from ..runs.run import execute_run  # slow import; deferred until after validation

            execute_run(values, directory, overrides)
        return None


@contextmanager
def _prepare_single_job(
    config: DictConfig, hydra_config: HydraConf, overrides: list[str]
) -> Iterator[dict[str, Any]]:
    """Yield the resolved and checked config."""
    from ..config.composing import format_interpolations, resolve_config
    from ..config.unused_options import reject_unused_options

    runtime = hydra_config.runtime
    directory = Path(runtime.output_dir)
    try:
        with exit_on_error():  # otherwise Hydra appends its own error output
            with _translate_hydra_errors(overrides):
                values = resolve_config(
                    config, Path(runtime.cwd), overrides, runtime.choices["data"]
                )
            reject_unused_options(overrides, values, format_interpolations(config))
            yield values
    finally:
        if "hydra.run.dir" not in get_override_keys(hydra_config.overrides.hydra):
            with suppress(OSError):
                directory.rmdir()  # Hydra made it; it is empty if the settings were rejected


def _run_sweep_job(
    config: DictConfig, hydra_config: HydraConf, overrides: list[str], partial_keys: list[str]
) -> float | None:
    from ..config.sweeps import resolve_sweep_job
    from ..runs.run import execute_run

    runtime = hydra_config.runtime
    directory = Path(runtime.output_dir)
    loaded_config = config, dict(runtime.choices)
    values, overrides = resolve_sweep_job(loaded_config, overrides, partial_keys, Path(runtime.cwd))
    is_search = "direction" in hydra_config.sweeper
    if values["device"] != "cpu":
        from ..nn.devices import assign_job_device

        assign_job_device(values["device"], hydra_config.job.num)
    try:
        directory = _select_job_directory(directory, values)
        if is_run_directory(directory) and (directory / "metrics.json").exists():
            print(f"Already finished: {directory}")
            metrics = read_metrics(directory)
        else:
            with _report_run(directory):
                metrics = execute_run(values, directory, overrides)
    except SentlabError as error:  # Hydra runs the remaining jobs, then re-raises
        from ..runs.store.run_directory import RunDirectory

        if not any(directory.glob("*")):  # the settings failed validation
            RunDirectory(directory).write_settings(values, overrides)
            RunDirectory(directory).record_failure(error)
        print(f"This job failed: {error}", file=sys.stderr)
        if is_search:
            return -1e9  # an error would end the search
        raise SentlabError(
            f"Not every job finished. The first to fail was {directory}: {error}"
        ) from error
    return _compute_objective(metrics, values["trainer"]["monitor"]) if is_search else None


def _resume_run(arguments: list[str]) -> None:
    options = {key: value for key, _, value in (override.partition("=") for override in arguments)}
    directory = Path(options.pop("resume")).expanduser()
    if unexpected_keys := options.keys() - {"device"}:
        raise SentlabError(
            "resume=RUN takes its settings from that run, and only device may change. "
            f"Leave out {', '.join(sorted(unexpected_keys))}."
        )
    if is_run_directory(directory) and (directory / "metrics.json").exists():
        metrics = read_metrics(directory)
        print(
            "Already finished."
            + ("" if "imported" in metrics else _format_summary(metrics, directory))
        )
    else:
        from ..runs.run import execute_run

        with _report_run(directory):
            execute_run(read_config(directory) | options, directory, None)


def _format_help(overrides: list[str]) -> str:
    groups = list_config_groups(overrides)
    config, _ = load_config(next(expand_sweep(overrides, groups)))
    lines = (f"{name}: {', '.join(sorted(files))}" for name, files in groups.items())
    return _HELP_TEMPLATE.format(groups="\n".join(lines), config=OmegaConf.to_yaml(config))


def _prepare_sweep(overrides: list[str]) -> tuple[list[str], list[str]]:
    """Validate a sweep. Return the keys that only some jobs have, and its allowed targets."""
    from ..config.sweeps import check_sweep_options, find_partial_keys, mark_partial_options

    _check_sweep_directory(overrides)
    partial_keys = find_partial_keys(overrides)
    marked_overrides = mark_partial_options(overrides, partial_keys)
    sweeper = load_full_config(
        next(expand_sweep(marked_overrides, list_config_groups(marked_overrides)))
    ).hydra.sweeper
    override_keys = get_override_keys(overrides)
    sweep_parameters = (sweeper.get("params") or {}).items()
    file_overrides = [
        f"{key}={values}" for key, values in sweep_parameters if get_key(key) not in override_keys
    ]
    check_sweep_options(overrides, file_overrides, partial_keys)
    search_space = sweeper.get("custom_search_space")
    return partial_keys, [search_space] if search_space else []


def _build_hydra_app(command: TrainCommand) -> Callable[[], None]:
    overrides = command.overrides
    # Hydra calls only the targets on this list, besides its own launchers and sweepers.
    allowed_targets = [f"{module.__name__}.*" for module in load_plugins()]
    partial_keys: list[str] = []
    if command.is_sweep:
        from ..config.sweeps import mark_partial_options

        partial_keys, search_spaces = _prepare_sweep(overrides)
        allowed_targets += search_spaces
        overrides = ["--multirun", *mark_partial_options(overrides, partial_keys)]
    # `hydra.main` parses `sys.argv`.
    sys.argv[1:] = [*command.inspection_flags, *prepare_hydra_arguments(overrides)]
    os.environ["HYDRA_FULL_ERROR"] = "1"  # it then raises its errors instead of printing them
    job = TrainJob(
        list(requested_plugins), select_source_arguments(command.overrides), partial_keys
    )
    return hydra.main(CONFIG_SOURCE, PRIMARY_CONFIG_NAME, execution_whitelist=allowed_targets)(job)


def main(arguments: list[str]) -> None:
    command = parse_train_command(arguments)
    if not command.is_help and "resume" in get_override_keys(command.overrides):
        _resume_run(arguments)
        return
    if select_source_arguments(command.overrides):
        from ..config.run_config import expand_run_config

        command = replace(command, overrides=expand_run_config(command.overrides))
    with _translate_hydra_errors(command.overrides, command.is_sweep):
        if command.is_help:  # Hydra's --help takes twice as long
            print(
                _format_help(
                    [override for override in command.overrides if get_key(override) != "resume"]
                )
            )
        else:
            app = _build_hydra_app(command)
            app()
