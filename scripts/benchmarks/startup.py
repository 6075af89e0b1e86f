"""How soon help and mistakes are answered, and what a first run pays for compiling."""

import shutil
import subprocess
import sys
import tempfile

from ._shared import TRAIN_SCRIPT, measure_best_time, run_train_command


def _time_python_command(*arguments: object) -> float:
    return measure_best_time(
        lambda: subprocess.run([sys.executable, *arguments], capture_output=True), 5
    )


def main() -> None:
    import_seconds = _time_python_command("-c", "import torch")
    for arguments in ("--help", "model=cnn", "model.filter=9", "model.filters=0", "featurizer=tf"):
        seconds = _time_python_command(TRAIN_SCRIPT, arguments)
        print(f"  {arguments}: {seconds:.2f} s, {seconds / import_seconds:.2f} of importing torch")
    with tempfile.TemporaryDirectory() as cache:
        for model in ("simplified_cnn", "lstm", "svm", "fsdbn"):
            shutil.rmtree(kernels := f"{cache}/kernels", ignore_errors=True)
            first, second = (
                run_train_command(
                    f"model={model}", NUMBA_CACHE_DIR=kernels, SENTLAB_CACHE=cache
                ).metrics["seconds_compiling"]
                for _ in range(2)
            )
            print(f"  compiling for {model}: {first:.1f} s, then {second:.1f} s")
