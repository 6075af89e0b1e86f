"""What the benchmarks have in common."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

TRAIN_SCRIPT = Path(__file__).parents[2] / "train.py"
SENTLAB_COMMAND = sys.executable, "-c", "from sentlab.cli import run_as_program; run_as_program()"

# With these, a checkout is compiled at each start, unlike the installed peers, and output is slow.
_EXCLUDED_VARIABLES = "PYTHONDONTWRITEBYTECODE", "PYTHONUNBUFFERED"

# A child's peak memory starts at its parent's, so a small process launches and measures it.
_LAUNCHER = """
import resource, subprocess, sys, time
started = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
print(time.perf_counter() - started, peak / (2**20 if sys.platform == "darwin" else 2**10))
"""


class RunResult(NamedTuple):
    seconds: float
    megabytes: float
    metrics: dict[str, Any]


def measure_command(*command: object, **environment: str) -> tuple[float, float]:
    """A command's seconds, and its peak memory in megabytes."""
    argv = [sys.executable, "-c", _LAUNCHER, *map(str, command)]
    base_environment = {
        name: value for name, value in os.environ.items() if name not in _EXCLUDED_VARIABLES
    }
    process = subprocess.run(
        argv, env=base_environment | environment, capture_output=True, text=True
    )
    if process.returncode:
        sys.exit(process.stderr)
    seconds, megabytes = map(float, process.stdout.split())
    return seconds, megabytes


def run_train_command(*overrides: str, **environment: str) -> RunResult:
    with tempfile.TemporaryDirectory() as directory:
        cost = measure_command(
            sys.executable, TRAIN_SCRIPT, *overrides, f"hydra.run.dir={directory}", **environment
        )
        return RunResult(*cost, json.loads(Path(directory, "metrics.json").read_text("utf-8")))


def measure_best_time(function: Callable[[], object], repeats: int = 2) -> float:
    """After one call to warm up."""
    durations = []
    for _ in range(1 + repeats):
        start_time = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start_time)
    return min(durations[1:] or durations)


def print_rate_comparison(title: str, unit: str, rate: float, peer: str, peer_rate: float) -> None:
    """Both figures are rates, so more is better."""
    print(
        f"  {title}: {rate:,.0f} {unit}; {peer} {peer_rate:,.0f}; {rate / peer_rate:.1f} times",
        flush=True,
    )
