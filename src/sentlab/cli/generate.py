"""`sentlab generate`: sample text from a language model."""

from .. import load
from .arguments import build_model_parser


def main(arguments: list[str]) -> None:
    parser = build_model_parser("generate", "Sample text from model=lstm_lm.")
    parser.add_argument("--prompt", default="", help="the text to continue")
    parser.add_argument("--temperature", type=float, default=0.8, help="0 selects greedy decoding")
    parser.add_argument("--words", type=int, default=60, help="maximum word count")
    parser.add_argument("--samples", type=int, default=1)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args(arguments)

    model = load(options.run, options.device)
    for seed in range(options.seed, options.seed + options.samples):
        print(model.generate(options.prompt, options.words, options.temperature, seed))
