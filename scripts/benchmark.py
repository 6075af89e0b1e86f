"""Time sentlab against its peers, both in the same run.

python scripts/benchmark.py                  # everything, which takes hours
python scripts/benchmark.py cnn skipgram
python scripts/benchmark.py matrix 5000 zh "model=bpnn featurizer=tf"
python scripts/benchmark.py scale 0.25 svm
"""

import argparse
import importlib
from pathlib import Path

BENCHMARK_NAMES = [f.stem for f in sorted(Path(__file__).with_name("benchmarks").glob("[a-z]*.py"))]
ACCEPTS_ARGUMENTS = ("audit", "gpu", "matrix", "scale", "yelp")  # by the words after them

if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("words", nargs="*", help=", ".join(BENCHMARK_NAMES))
    arguments = parser.parse_args().words
    names, extra_arguments = (
        [argument for argument in arguments if argument in BENCHMARK_NAMES],
        [argument for argument in arguments if argument not in BENCHMARK_NAMES],
    )
    if extra_arguments and not set(names) & set(ACCEPTS_ARGUMENTS):
        parser.error(f"there is no benchmark {extra_arguments[0]}")
    for name in names or BENCHMARK_NAMES:
        print(f"\n{name}", flush=True)
        importlib.import_module(f"benchmarks.{name}").main(
            *extra_arguments * (name in ACCEPTS_ARGUMENTS)
        )
