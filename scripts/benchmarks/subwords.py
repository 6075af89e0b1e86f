"""What subwords gain and cost on MR with 1,000 labels, and what `auto` costs where it says no."""

from ._shared import run_train_command


def main() -> None:
    for data in (["data=mr", "protocol.labels=1000"], ["data=imdb"]):
        for model in ("svm", "simplified_cnn"):
            run_train_command(*data, f"model={model}")  # fills the cache
            for setting in ("false", "auto"):
                overrides = [*data, f"model={model}", f"featurizer.subwords={setting}"]
                run = run_train_command(*overrides)
                accuracy = run.metrics["test"]["accuracy"]
                print(f"{accuracy:.2%}  {run.seconds:.1f} s  {' '.join(overrides)}", flush=True)
