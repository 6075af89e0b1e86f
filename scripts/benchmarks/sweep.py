"""What an extra job costs in a warm sweep, and how a report's time grows with its runs."""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import yaml

from ._shared import TRAIN_SCRIPT, measure_command, run_train_command


def _measure_overhead(job_count: int, directory: Path) -> float:
    """A sweep's seconds beyond its jobs' training and evaluation."""
    rates = ",".join(str(0.001 + job / 1e5) for job in range(job_count))
    seconds, _ = measure_command(
        sys.executable,
        TRAIN_SCRIPT,
        "-m",
        "data=mr",
        f"trainer.lr={rates}",
        "trainer.epochs=1",
        f"hydra.sweep.dir={directory}",
    )
    stages = (json.loads(file.read_bytes())["seconds"] for file in directory.glob("*/metrics.json"))
    return seconds - sum(
        stage_seconds["train"] + stage_seconds["evaluate"] for stage_seconds in stages
    )


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        run_train_command("data=mr")
        cold = run_train_command("data=mr", "trainer.epochs=1", SENTLAB_CACHE=name)
        startup_seconds = (
            cold.seconds - cold.metrics["seconds"]["train"] - cold.metrics["seconds"]["evaluate"]
        )
        job_seconds = (
            _measure_overhead(22, directory / "many") - _measure_overhead(2, directory / "few")
        ) / 20
        print(
            f"  an extra job: {job_seconds:.2f} s; a cold start {startup_seconds:.2f} s; "
            f"{job_seconds / startup_seconds:.3f}"
        )

        run = next((directory / "few").glob("data=*"))
        config = yaml.safe_load((run / "config.yaml").read_text())
        for run_count in (125, 250, 500):
            for index in range(
                run_count
            ):  # one real run's files, as five seeds of each of many settings
                copy = directory / f"{run_count}" / str(index)
                shutil.copytree(run, copy, ignore=shutil.ignore_patterns("model", "projector"))
                config["seed"] = config["vectors"]["seed"] = index % 5
                config["model"]["filters"] = 1 + index // 5
                (copy / "config.yaml").write_text(yaml.safe_dump(config))
            seconds, _ = measure_command(
                Path(sys.executable).with_name("sentlab"), "report", directory / f"{run_count}"
            )
            print(f"  a report over {run_count} runs: {seconds:.1f} s")
