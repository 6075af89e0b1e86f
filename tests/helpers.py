import csv
import io
import json
import os
import random
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
import torch

from sentlab.config.composing import compose_config
from sentlab.data.corpus import load_corpus
from sentlab.data.protocols import PROTOCOLS, Fold
from sentlab.data.settings import DataSettings
from sentlab.data.training_data import TrainingData
from sentlab.features.batches import Sequences
from sentlab.pipelines.single import SingleModelPipeline
from sentlab.runs.resolution import resolve_settings
from sentlab.runs.run import execute_run
from sentlab.runs.settings import RunSettings
from sentlab.runs.transfer import SourceModels

ROOT = Path(__file__).parents[1]
REAL_DATA = Path(os.environ.get("SENTLAB_DATA") or ROOT.parent / "shared" / "data").absolute()
DEFAULTS = compose_config(["data=file"])

requires_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")

CUE_WORDS = {
    "bad": ["awful", "boring", "rude", "broken"],
    "fine": ["average", "passable", "plain", "okay"],
    "good": ["superb", "lovely", "great", "charming"],
}
FILLER_WORDS = [
    f"{prefix}{suffix}"
    for prefix in ("ka", "lo", "mi", "nu", "po")
    for suffix in ("ren", "sit", "tal", "vek")
]


def require_real_data(name):
    if not (REAL_DATA / name).exists():
        pytest.skip(f"{name} is not in SENTLAB_DATA")
    return REAL_DATA / name


def list_config_options(group):
    return sorted(file.stem for file in (ROOT / "configs" / group).glob("*.yaml"))


def make_reviews(count, seed=0):
    """Return `count` (text, label) pairs of three classes, determined by `CUE_WORDS`."""
    rng, rows = random.Random(seed), []
    for index in range(count):
        label = list(CUE_WORDS)[index % 3]
        words = rng.choices(FILLER_WORDS, k=rng.randint(3, 8)) + rng.choices(CUE_WORDS[label], k=3)
        rng.shuffle(words)
        rows.append((" ".join(words), label))
    return rows


def format_csv(rows, header=("text", "label"), **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n", **dialect}).writerows(
        [header, *rows] if header else rows
    )
    return text.getvalue()


def write_file(path, content, encoding="utf-8"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode(encoding))
    return path


def write_tar(path, files):
    with tarfile.open(path, "w" if path.suffix == ".tar" else "w:gz") as archive:
        for name, content in files.items():
            data = content if isinstance(content, bytes) else content.encode()
            entry = tarfile.TarInfo(name)
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))
    return path


def read_corpus(path, dataset="file", **settings):
    base_config = DEFAULTS if dataset == "file" else compose_config([f"data={dataset}"])
    paths = {key: str(value) for key, value in settings.items() if isinstance(value, Path)}
    return load_corpus(
        DataSettings.parse({**base_config["data"], "path": path and str(path), **settings, **paths})
    )


def get_corpus_rows(corpus, split="train"):
    rows = corpus.splits[split]
    labels = [corpus.classes[label] if label >= 0 else None for label in corpus.labels[rows]]
    return list(zip(corpus.get_texts(rows).read_strings(), labels, strict=True))


def split_corpus(corpus, name="holdout", **settings):
    base_config = DEFAULTS if name == "holdout" else compose_config([f"protocol={name}"])
    return PROTOCOLS[name].parse({**base_config["protocol"], **settings}).split(corpus)


def train_run(directory, *overrides):
    arguments = list(map(str, overrides))
    return execute_run(compose_config(["threads=1", *arguments]), directory, arguments)


def read_predictions(directory):
    return list(map(json.loads, (directory / "predictions.jsonl").read_text("utf-8").splitlines()))


def run_cli(*arguments, **options):
    command_line = [
        sys.executable,
        "-c",
        "from sentlab.cli import run_as_program; run_as_program()",
        *map(str, arguments),
    ]
    return subprocess.run(command_line, capture_output=True, encoding="utf-8", **options)


def make_random_sequences(seed, text_count, vocabulary_size, max_length=30):
    """Return a random batch that includes an empty text and a one-token text."""
    rng = np.random.default_rng(seed)
    lengths = rng.permutation([0, 1, *rng.integers(max_length, size=text_count - 2)])
    ids = rng.integers(vocabulary_size, size=lengths.sum(), dtype=np.int32)
    return Sequences.from_arrays(ids, np.append(0, lengths.cumsum()))


def fit_test_featurizer(directory, rows, *overrides, unlabeled=None):
    """Fit a featurizer on exactly `rows`, and return it with its `TrainingData`."""
    extra_settings = (
        {"unlabeled_path": write_file(directory / "u.txt", "\n".join(unlabeled))}
        if unlabeled
        else {}
    )
    corpus = read_corpus(write_file(directory / "a.csv", format_csv(rows)), **extra_settings)
    no_rows = corpus.splits["test"]
    fold = Fold(corpus.splits["train"], no_rows, no_rows, corpus.splits["unlabeled"], no_rows, {})
    settings = RunSettings.parse(compose_config(["model=logreg", *map(str, overrides)]))
    data = TrainingData.from_fold(corpus, fold)
    (settings,) = resolve_settings(settings, [data], SourceModels(settings), len(rows)).folds
    featurizer = SingleModelPipeline(settings.featurizer, settings.model).featurizer
    featurizer.fit(data)
    return featurizer, data


def to_dense_matrix(rows, column_count):
    columns, values, offsets = rows.to_sparse().to_arrays()
    return scipy.sparse.csr_array((values, columns, offsets), (len(rows), column_count)).toarray()


def save_tiny_encoder(directory, words=None, size=64):
    """Save an untrained one-layer BERT to `directory` in the Hugging Face format."""
    import transformers

    words = words or [*FILLER_WORDS, *(cue for cues in CUE_WORDS.values() for cue in cues)]
    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words]
    transformers.BertTokenizer(
        {word: index for index, word in enumerate(vocabulary)}
    ).save_pretrained(directory)
    sizes = {"hidden_size": size, "intermediate_size": size, "max_position_embeddings": 32}
    config = transformers.BertConfig(
        vocab_size=len(vocabulary), num_hidden_layers=1, num_attention_heads=2, **sizes
    )
    torch.manual_seed(0)
    transformers.BertModel(config).save_pretrained(directory)
    return directory


def make_encoder_overrides(model_spec, directory, **sizes):
    """Return overrides that replace the pretrained encoder of `model_spec` with a local one."""
    if "transformer" in model_spec:
        return [
            f"model.encoder={save_tiny_encoder(directory / 'bert', **sizes)}",
            "trainer.lr=3e-3",
            "trainer.epochs=4",
        ]
    if "sentence" in model_spec:
        return [f"featurizer.encoder={save_tiny_encoder(directory / 'bert', **sizes)}"]
    return []
