"""Mean test accuracy over seeds, for each quoted set of overrides.

python scripts/accuracy.py "data=imdb" "data=mr protocol=kfold"
"""

import argparse
import shlex
from statistics import mean

from benchmarks._shared import run_train_command

if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("runs", nargs="+")
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    for overrides in options.runs:
        runs = [
            run_train_command(*shlex.split(overrides), f"seed={seed}")
            for seed in range(options.seeds)
        ]
        scores = [100 * run.metrics["test"]["accuracy"] for run in runs]
        print(
            f"{mean(scores):.2f} ({' '.join(f'{score:.2f}' for score in scores)})  "
            f"{mean(run.seconds for run in runs):.0f} s  "
            f"{max(run.megabytes for run in runs):,.0f} MB  {overrides}",
            flush=True,
        )
