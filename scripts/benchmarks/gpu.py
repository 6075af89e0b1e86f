"""Training and encoding on a GPU, against plain PyTorch and Hugging Face's libraries.

python scripts/benchmark.py gpu                              # everything
python scripts/benchmark.py gpu simplified_cnn lstm bigru
python scripts/benchmark.py gpu fine_tuning frozen encoder=DIRECTORY data=sst2

Each side's first epoch or call warms it up. It needs accelerate and sentence-transformers.
"""

import logging

import torch

from ._gpu_encoders import compare_encoding, compare_fine_tuning
from ._gpu_networks import PLAIN_MODELS, compare_training

ENCODER_BENCHMARKS = {"fine_tuning": compare_fine_tuning, "frozen": compare_encoding}
DEFAULTS = {"encoder": "google-bert/bert-base-uncased", "data": "imdb,sst2", "seeds": "3"}


def main(*arguments: str) -> None:
    if not torch.cuda.is_available():
        print("  skipped: PyTorch finds no GPU")
        return
    logging.getLogger("sentlab").setLevel(logging.WARNING)
    print(f"  {torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    options = DEFAULTS | dict(argument.split("=", 1) for argument in arguments if "=" in argument)
    names = [argument for argument in arguments if "=" not in argument] or [
        *PLAIN_MODELS,
        *ENCODER_BENCHMARKS,
    ]
    for name in names:
        for dataset in options["data"].split(","):
            if name in ENCODER_BENCHMARKS:
                ENCODER_BENCHMARKS[name](dataset, options["encoder"])
            else:
                compare_training(name, dataset, int(options["seeds"]))
