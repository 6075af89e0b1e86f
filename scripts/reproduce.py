"""Rerun a source's study, and write its tables and figures to outputs/studies/NAME/report.

python scripts/reproduce.py cnn
python scripts/reproduce.py fsdbn --seeds 5 --data books threads=1

A stopped study goes on where it was.
"""

import argparse
import shlex
import subprocess
import sys
from pathlib import Path

from benchmarks._shared import SENTLAB_COMMAND

# Per-sample SGD would take a quarter of an hour a run. These steps add up 16 of the source's.
BPNN_STEPS = "trainer.batch_size=16 trainer.lr=1.6"
BPNN_SPLIT = "protocol=reshuffle protocol.test=0.2 protocol.validation=0.25"
SEMI_SUPERVISED = "protocol=semi_supervised"
CHINESE_DATASETS = "hotel books computers"
SMALL_DATASETS = "mr sst2 sst5"
LARGE_DATASETS = "imdb yelp2 yelp5 amazon2 amazon5"

# Each study gets a report. Its sweeps give the datasets, the overrides, and any limit on the seeds.
STUDIES: dict[str, list[tuple[str, str, int | None]]] = {
    "bpnn": [("imdb", f"model=bpnn featurizer=tf,tfidf,word2vec {BPNN_SPLIT}", None)],
    "bpnn_paper": [
        ("imdb", f"experiment=bpnn_paper featurizer=tf,tfidf,word2vec {BPNN_STEPS}", None)
    ],
    "doc2vec": [("imdb", "featurizer=doc2vec model=mlp,logreg protocol.validation=0.3", None)],
    "doc2vec_paper": [("imdb", "experiment=doc2vec_paper model=mlp,logreg vectors.seed=0", None)],
    "lstm": [
        ("imdb", "experiment=lstm_paper", None),
        ("imdb", "model=lstm", None),
        ("imdb", "model=lstm_lm", 1),
    ],
    "cnn": [
        (
            f"{SMALL_DATASETS} {LARGE_DATASETS}",
            "model=simplified_cnn,naive_bayes,logreg,svm,lstm",
            None,
        ),
        (SMALL_DATASETS, "model=char_cnn", None),
        ("sst2", "model=transformer", None),
    ],
    "fsdbn": [
        (CHINESE_DATASETS, f"model=fsdbn,dbn,hdbn,tsvm,spectral,piv {SEMI_SUPERVISED}", None),
        (
            CHINESE_DATASETS,
            f"model=tsvm,spectral {SEMI_SUPERVISED} protocol.transductive=true",
            None,
        ),
    ],
    "fsdbn_paper": [(CHINESE_DATASETS, "experiment=fsdbn_paper model=fsdbn,dbn", 2)],
    "fsdbn_selectors": [
        (
            CHINESE_DATASETS,
            f"model=fsdbn {SEMI_SUPERVISED} featurizer.keep_of=labeled "
            "featurizer.select=df,ig,chi,mi "
            "featurizer.keep=0.1,0.3,0.5,0.8",
            2,
        )
    ],
}
SOURCES = sorted({name.split("_")[0] for name in STUDIES})


def write_samples(directory: Path) -> None:
    """What each language model writes at the source's temperatures."""
    for run in directory.glob("model=lstm_lm*/model"):
        lines = [
            f"{temperature}\t"
            + subprocess.check_output(
                [*SENTLAB_COMMAND, "generate", run, "--temperature", temperature], text=True
            )
            for temperature in ("0.2", "0.5", "1.0", "1.2")
        ]
        (directory / "report" / "samples.txt").write_text("".join(lines), "utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("source", choices=SOURCES)
    parser.add_argument("overrides", nargs="*", help="for every run")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--data", nargs="+", help="only these of the study's datasets")
    parser.add_argument("--out", type=Path, default=Path("outputs/studies"))
    options = parser.parse_intermixed_args()

    failed = False
    for name in (name for name in STUDIES if name.split("_")[0] == options.source):
        directory = options.out / name
        for datasets, overrides, max_seeds in STUDIES[name]:
            if selected := [data for data in datasets.split() if data in (options.data or [data])]:
                seeds = ",".join(map(str, range(options.seeds)[:max_seeds]))
                sweep_overrides = [
                    f"data={','.join(selected)}",
                    *shlex.split(overrides),
                    f"seed={seeds}",
                ]
                sweep = [
                    "train",
                    "-m",
                    *sweep_overrides,
                    *options.overrides,
                    f"hydra.sweep.dir={directory}",
                ]
                failed |= bool(subprocess.call([*SENTLAB_COMMAND, *sweep]))
        failed |= bool(subprocess.call([*SENTLAB_COMMAND, "report", directory]))
        write_samples(directory)
    sys.exit(failed)


if __name__ == "__main__":
    main()
