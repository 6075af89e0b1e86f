"""Argument parsing shared by the commands that load a trained model."""

import argparse


def build_model_parser(command: str, description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(f"sentlab {command}", description=description)
    parser.add_argument("run", help="a run directory, its model directory, or a packed model")
    parser.add_argument("--device", default="cpu", help="cpu, auto, cuda, cuda:1 or mps")
    return parser


def parse_positive_int(text: str) -> int:
    """Parse a positive integer, as an argparse `type`."""
    if not (text.isdecimal() and int(text)):
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive integer")
    return int(text)
