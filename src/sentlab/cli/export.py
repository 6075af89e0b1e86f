"""`sentlab export`: write a model as one small file, or as ONNX."""

from importlib.util import find_spec
from pathlib import Path

from .. import load
from ..errors import SentlabError
from .arguments import build_model_parser


def _export_packed(run_path: str, output_path: Path, device: str) -> None:
    from ..inference.packing import pack_model

    comparison = pack_model(load(run_path, device), output_path, device)
    print(f"Wrote {output_path}: {output_path.stat().st_size / 1000:,.0f} kB.")
    text_source = "of the run's test texts" if comparison.uses_test_texts else "made-up texts"
    print(
        f"On {comparison.text_count:,} {text_source}, it gives the original's label to "
        f"{1 - comparison.changed_label_count / comparison.text_count:.1%}. Its "
        "probabilities differ by "
        f"{comparison.mean_difference:.3f} on average, and by "
        f"{comparison.max_difference:.3f} at most."
    )


def _export_onnx(run_path: str, output_directory: Path | None, device: str) -> None:
    if not all(map(find_spec, ["onnx", "onnxruntime", "onnxscript"])):
        raise SentlabError("ONNX export requires: pip install onnx onnxruntime onnxscript")

    from ..inference.export import export_onnx

    model = load(run_path, device)
    source = model.folder
    output_directory = output_directory or (
        source / "onnx" if source.is_dir() else source.with_name(f"{source.stem}_onnx")
    )
    max_difference = export_onnx(model, output_directory)
    print(
        f"Wrote {output_directory / 'model.onnx'}. In onnxruntime it is within "
        f"{max_difference:.0e} of sentlab."
    )


def main(arguments: list[str]) -> None:
    parser = build_model_parser(
        "export", "Write the model as ONNX, or with --pack as one small file."
    )
    format_group = parser.add_mutually_exclusive_group()
    format_group.add_argument(
        "--out", type=Path, help="for ONNX; default: onnx, in the run directory"
    )
    format_group.add_argument("--pack", type=Path, metavar="FILE", help="such as model.sentlab")
    options = parser.parse_args(arguments)
    if options.pack:
        _export_packed(options.run, options.pack.expanduser(), options.device)
    else:
        _export_onnx(options.run, options.out, options.device)
