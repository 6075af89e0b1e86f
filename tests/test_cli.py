import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import ROOT, run_cli, train_run, write_file

from sentlab import SentlabError


def test_predict_gives_same_output_for_file_and_stdin(tmp_path):
    train_result = run_cli("train", "trainer.epochs=2", cwd=tmp_path)
    assert "model-written" in train_result.stdout
    assert "\r" not in train_result.stderr  # no progress bar without a TTY
    (run,) = (tmp_path / "outputs").iterdir()
    texts = write_file(tmp_path / "new.txt", "a great café\r\n\r\nawful\x85film", "utf-16")
    from_file = run_cli("predict", run, texts).stdout
    assert from_file == run_cli("predict", run, input="a great café\n\nawful\x85film\n").stdout
    default_fields = ["label", "probabilities"]
    fields = [list(json.loads(line)) for line in from_file.splitlines()]
    assert fields == [default_fields, [*default_fields, "no_known_words"], default_fields]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train", "trainer.epoch=3"], "Did you mean trainer.epochs?"),
        (["train", "model=simple_cnn"], "Did you mean simplified_cnn?"),
        (["train", "imdb"], "key=value"),
        (["train", "seed=0,1"], "add -m"),
        (["train", "data=file", "data.path=没有 (1).csv"], "没有 (1).csv. Check the name"),
        (["predict", "nowhere"], "no saved model in nowhere"),
        (["trian"], "Did you mean train?"),
    ],
)
def test_usage_errors_print_message_without_traceback(arguments, message, tmp_path):
    result = run_cli(*arguments, cwd=tmp_path)
    assert result.returncode == 1
    assert message in result.stderr
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("trainer.epochs=0", "trainer.epochs=0 is not valid.*greater than 0"),
        ("trainer.lr=fast", "trainer.lr=fast is not valid.*number"),
        ("trainer.lr=nan", "trainer.lr=nan is not valid"),
        ("model.activation=gelu", "'relu' or 'tanh'"),
        ("+model.filter=3", "no option model.filter. Did you mean filters?"),
        ("protocol.folds=5", "The chosen protocol has no option protocol.folds"),
        ("device=cuda:99", "device=cuda:99 is not available.*device=cpu"),
        ("device=gpu", "Use cpu, auto, cuda"),
        ("seed=-1", "seed=-1 is not valid"),
    ],
)
def test_invalid_settings_are_rejected_before_run_directory_is_created(override, message, tmp_path):
    with pytest.raises(SentlabError, match=message):
        train_run(tmp_path / "run", override)
    assert not (tmp_path / "run").exists()


def test_installed_wheel_trains_outside_checkout(tmp_path):
    source = tmp_path / "source"
    for name in ("src", "configs"):
        shutil.copytree(
            ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__", "*.egg-info")
        )
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    subprocess.run([sys.executable, "-m", "build", "--wheel", "--no-isolation", source], check=True)
    (wheel,) = (source / "dist").glob("*.whl")
    site = tmp_path / "site"
    install = [
        sys.executable,
        "-m",
        "uv",
        "pip",
        "install",
        "--no-deps",
        "--no-index",
        "--no-cache",
    ]
    subprocess.run([*install, "--python", sys.executable, "--target", site, wheel], check=True)
    for directory, package in {"src/sentlab": "sentlab", "configs": "sentlab/configs"}.items():
        for file in filter(Path.is_file, (source / directory).rglob("*")):
            installed_file = site / package / file.relative_to(source / directory)
            assert installed_file.is_file()
    # -S excludes the editable install, so only the wheel can supply sentlab.
    libraries = [path for path in sys.path if path.endswith("site-packages")]
    paths = {"PYTHONPATH": os.pathsep.join([str(site), *libraries])}
    command_line = [
        sys.executable,
        "-S",
        site / "bin" / "sentlab",
        "train",
        "trainer.epochs=1",
        "hydra.run.dir=run",
    ]
    subprocess.run(command_line, cwd=tmp_path, env=os.environ | paths, check=True)
    assert json.loads((tmp_path / "run" / "metrics.json").read_text())["git"]["commit"] is None


def test_read_only_package_logs_compilation_and_caches_kernels(tmp_path):
    # Root ignores permissions, so a regular file blocks the `__pycache__` directory instead.
    site = shutil.copytree(
        ROOT / "src/sentlab",
        tmp_path / "site/sentlab",
        ignore=shutil.ignore_patterns("__pycache__"),
    )
    shutil.copytree(ROOT / "configs", site / "configs")
    write_file(site / "kernels" / "__pycache__", "")
    path_variables = {
        "PYTHONPATH": site.parent,
        "XDG_CACHE_HOME": tmp_path,
        "SENTLAB_CACHE": tmp_path,
    }
    environment = os.environ | {name: str(path) for name, path in path_variables.items()}
    for run, compiles in (("first", True), ("second", False)):
        result = run_cli(
            "train", "model=naive_bayes", f"hydra.run.dir={run}", cwd=tmp_path, env=environment
        )
        assert ("Compiling kernels" in result.stderr) == compiles, result.stderr
        metrics = json.loads((tmp_path / run / "metrics.json").read_text())
        assert (metrics["seconds_compiling"] > 0) == compiles


def test_unclosed_plugin_file_is_flushed_at_exit(tmp_path):
    plugin = write_file(
        tmp_path / "noting.py", "notes = open('notes.txt', 'w')\nnotes.write('kept')\n"
    )
    assert run_cli("--plugin", plugin, "--version", cwd=tmp_path).returncode == 0
    assert (tmp_path / "notes.txt").read_text() == "kept"
