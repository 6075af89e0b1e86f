"""`sentlab explain`: show a prediction's word attributions, or each class's top terms."""

import json
import os
import sys

from .. import load
from ..data.inputs import validate_texts
from ..errors import SentlabError
from ..evaluation.predictions import get_label_probability
from ..inference.explanation import Explanation, FeatureWeight, explain_prediction
from ..inference.lexicon import Lexicon, compute_model_lexicon
from ..inference.trained import TrainedModel
from ..utils.escaping import remove_control_characters
from .arguments import build_model_parser, parse_positive_int

DEFAULT_TOP_COUNT = 8


def _colorize_words(words: list[FeatureWeight]) -> str:
    """Highlight positive weights in blue and negative ones in orange (colour-blind safe)."""
    max_weight = max((abs(word["weight"]) for word in words), default=0) or 1
    formatted = []
    for word in words:
        intensity = round(3 * abs(word["weight"]) / max_weight)
        color_code = ((0, 195, 153, 75) if word["weight"] > 0 else (0, 230, 222, 208))[intensity]
        text = remove_control_characters(word["text"])
        formatted.append(f"\x1b[38;5;16;48;5;{color_code}m{text}\x1b[0m" if intensity else text)
    return " ".join(formatted)


def _format_explanation(explanation: Explanation, use_color: bool, top_count: int) -> str:
    label, other_label = (
        remove_control_characters(str(explanation["label"])),
        remove_control_characters(str(explanation["against"])),
    )
    lines = [
        f"{label} ({get_label_probability(explanation):.1%}) rather than {other_label}; "
        f"method: {explanation['method']}"
    ]
    if explanation["log_odds"] < 0:
        lines.append(f"{other_label} is more probable, but the model's threshold decides.")
    if explanation.get("no_known_words"):
        lines.append("The model knows no word of this text.")
    if use_color:
        lines += [
            _colorize_words(explanation["words"]),
            f"Blue speaks for {label}, orange for {other_label}.",
        ]
    attributions = sorted(
        explanation["windows"] or explanation["words"],
        key=lambda attribution: -abs(attribution["weight"]),
    )
    lines += [
        f"{attribution['weight']:+8.2f}  {remove_control_characters(attribution['text'])}"
        for attribution in attributions[:top_count]
    ]
    return "\n".join(lines)


def _format_lexicon(lexicon: Lexicon) -> str:
    lines = []
    for label, top_terms in lexicon.items():
        lines.append(remove_control_characters(label))
        for term_type, attributions in (
            ("words", top_terms["words"]),
            ("phrases", top_terms["phrases"]),
        ):
            if attributions:
                formatted = (
                    f"{remove_control_characters(attribution['text'])} {attribution['weight']:+.1f}"
                    for attribution in attributions
                )
                lines.append(f"  {term_type:<9}{', '.join(formatted)}")
    return "\n".join(lines)


def _build_lexicon(model: TrainedModel, top_count: int) -> Lexicon:
    has_test_texts = (model.folder / "test_texts.parquet").is_file()
    lexicon = compute_model_lexicon(
        model.pipeline, model.folder if has_test_texts else None, top_count
    )
    if not any(top_terms["words"] for top_terms in lexicon.values()):
        raise SentlabError(
            f"{model.folder} has no words to list. Pass the run directory, or a text to explain."
        )
    return lexicon


def main(arguments: list[str]) -> None:
    parser = build_model_parser("explain", "Show which words drove the prediction for a text.")
    parser.add_argument("text", nargs="?", help="default: list each class's strongest words")
    parser.add_argument(
        "--top",
        type=parse_positive_int,
        default=DEFAULT_TOP_COUNT,
        metavar="N",
        help="how many to list",
    )
    parser.add_argument("--json", action="store_true")
    options = parser.parse_intermixed_args(arguments)
    model = load(options.run, options.device)
    if options.text is None:
        lexicon = _build_lexicon(model, options.top)
        print(json.dumps(lexicon, ensure_ascii=False) if options.json else _format_lexicon(lexicon))
        return

    (text,) = validate_texts([options.text])
    explanation = explain_prediction(model.pipeline, text, model.class_names)
    use_color = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    formatted = _format_explanation(explanation, use_color, options.top)
    print(json.dumps(explanation, ensure_ascii=False) if options.json else formatted)
