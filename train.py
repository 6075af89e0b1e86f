"""The same as `sentlab train`. Try `python train.py --help`."""

import sys

from sentlab.cli import run_as_program

# Hydra's tab completion serves only scripts that contain the text @hydra.main.
if __name__ == "__main__":
    run_as_program(["train", *sys.argv[1:]])
