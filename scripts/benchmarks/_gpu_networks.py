"""Train the CNN, the LSTM and the manual's BiGRU on a GPU, in sentlab and in plain PyTorch."""

import re
import tempfile
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

import sentlab
from sentlab.features.batches import Sequences
from sentlab.features.vectors.sources import load_word_vectors

from ._imdb import prepare_data
from ._plain import PlainCNN, PlainLSTM
from ._shared import print_rate_comparison

EPOCHS = 4
MANUAL_PATH = Path(__file__).parents[2] / "docs" / "extending.md"

type Batch = tuple[Tensor, Tensor]  # padded ids and labels, on the GPU


class TrainingResult(NamedTuple):
    first_epoch_rate: float  # in texts a second
    rate: float  # the median of the later epochs
    accuracy: float  # on the test texts, at the epoch that validated best


class PlainGpuCNN(PlainCNN):
    def forward(self, ids: Tensor) -> Tensor:  # on a GPU, a reduction beats a pooling layer
        scores = self.convolution(self.embedding(ids).mT.unsqueeze(2))
        return self.output(scores.squeeze(2).max(2).values.relu())


class PlainBiGRU(nn.Module):
    """The manual's model. It runs over the padding, which is faster than packing."""

    def __init__(self, vocabulary_size: int, dim: int = 100, hidden_size: int = 32) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocabulary_size, dim)
        self.gru = nn.GRU(dim, hidden_size, bidirectional=True, batch_first=True)
        size = 2 * hidden_size
        self.score = nn.Sequential(nn.Linear(size, size), nn.Tanh(), nn.Linear(size, 1, bias=False))
        self.output = nn.Sequential(nn.Dropout(0.3), nn.Linear(size, 2))
        self.auxiliary_output = nn.Linear(dim, 2)

    def forward(self, ids: Tensor) -> Tensor:
        vectors = self.embedding(ids)
        self.auxiliary_logits = self.auxiliary_output(vectors.mean(1))
        states = self.gru(vectors)[0]
        return self.output((self.score(states).softmax(1) * states).sum(1))


PLAIN_MODELS: dict[str, Callable[[int], nn.Module]] = {
    "simplified_cnn": PlainGpuCNN,
    "lstm": PlainLSTM,
    "bigru": PlainBiGRU,
}


@cache
def install_manual_plugin() -> tempfile.TemporaryDirectory[str]:
    directory = tempfile.TemporaryDirectory()
    files = dict(
        re.findall(r"`([\w/.]+)`:\n\n```\w+\n(.*?)```", MANUAL_PATH.read_text("utf-8"), re.S)
    )
    for name in ("bigru.py", "configs/model/bigru.yaml"):
        path = Path(directory.name, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(files[name], "utf-8")
    sentlab.use_plugin(Path(directory.name, "bigru.py"))
    return directory


def train_sentlab(*overrides: str) -> TrainingResult:
    with tempfile.TemporaryDirectory() as directory:
        metrics = sentlab.train(*overrides, "device=cuda", folder=directory).metrics
    first_rate, *rates = (record["docs_per_second"] for record in metrics["history"])
    return TrainingResult(first_rate, float(np.median(rates)), metrics["test"]["accuracy"])


def print_comparison(
    title: str, actual: list[TrainingResult], peer: str, expected: list[TrainingResult]
) -> None:
    mean, peer_mean = (TrainingResult(*np.mean(results, 0)) for results in (actual, expected))
    print_rate_comparison(title, "texts/s", mean.rate, peer, peer_mean.rate)
    print(
        f"    accuracy {mean.accuracy:.2%} and {peer_mean.accuracy:.2%}, over {len(actual)} seeds; "
        f"first epoch {actual[0].first_epoch_rate:,.0f} and {expected[0].first_epoch_rate:,.0f}",
        flush=True,
    )


def make_sorted_batches(inputs: Sequences, labels: np.ndarray, batch_size: int) -> list[Batch]:
    """Sort by length, pad to a multiple of 8, and keep every batch on the GPU."""
    order = np.random.default_rng(0).permutation(len(labels))
    order = order[inputs.sizes()[order].argsort(kind="stable")]
    batches = []
    for rows in np.array_split(order, -(-len(order) // batch_size)):
        ids, _ = inputs.take(rows).padded()
        ids = F.pad(ids, (0, -ids.shape[1] % 8))
        batches.append((ids.cuda(), torch.from_numpy(labels[rows]).long().cuda()))
    return batches


@torch.no_grad()
def measure_accuracy(model: nn.Module, batches: list[Batch]) -> float:
    model.eval()
    return float(torch.cat([model(ids).argmax(1) == y for ids, y in batches]).float().mean())


def compare_training(name: str, dataset: str, seed_count: int) -> None:
    install_manual_plugin()
    overrides = [f"model={name}", f"data={dataset}", "featurizer.subwords=false"]
    overrides += [f"trainer.epochs={EPOCHS}", "trainer.patience=null", "vectors.seed=0"]
    actual = [train_sentlab(*overrides, f"seed={seed}") for seed in range(seed_count)]

    settings, corpus, fold, data, pipeline = prepare_data(*overrides)
    trainer, featurizer = settings.trainer, pipeline.featurizer
    train, validation, test = (
        make_sorted_batches(featurizer.transform(texts), labels, trainer.batch_size)
        for texts, labels in (
            (data.texts, data.labels),
            (data.validation_texts, data.validation_labels),
            (corpus.get_texts(fold.test), corpus.labels[fold.test]),
        )
    )
    dim = settings.model["embedding_dim"]
    vectors = torch.from_numpy(
        load_word_vectors(featurizer, data.pretraining_texts, dim, settings.vectors)
    )
    vectors = F.normalize(vectors - vectors.mean(0)) * settings.vectors.init_std * dim**0.5
    vectors[0] = 0

    def train_plain(seed: int, in_bfloat16: bool) -> TrainingResult:
        torch.manual_seed(seed)
        model = PLAIN_MODELS[name](featurizer.size)
        model.embedding.weight.data.copy_(vectors)
        table, *other_parameters = model.cuda().parameters()
        groups = [
            {"params": [table], "lr": trainer.lr * settings.model["vector_lr_scale"]},
            {"params": other_parameters, "lr": trainer.lr},
        ]
        optimizer = torch.optim.AdamW(groups, weight_decay=trainer.weight_decay, fused=True)
        rates, scores = [], []
        for _ in range(EPOCHS):
            model.train()
            start_time = time.perf_counter()
            for index in torch.randperm(len(train)).tolist():
                ids, labels = train[index]
                with torch.autocast("cuda", torch.bfloat16, in_bfloat16):
                    smoothing = trainer.label_smoothing
                    loss = F.cross_entropy(model(ids), labels, label_smoothing=smoothing)
                    if isinstance(model, PlainBiGRU):
                        loss = loss + 0.3 * F.cross_entropy(model.auxiliary_logits, labels)
                optimizer.zero_grad()
                loss.backward()
                if trainer.clip:
                    nn.utils.clip_grad_norm_([table, *other_parameters], trainer.clip)
                optimizer.step()
            torch.cuda.synchronize()
            rates.append(len(data.labels) / (time.perf_counter() - start_time))
            scores.append((measure_accuracy(model, validation), measure_accuracy(model, test)))
        accuracy = max(scores, key=lambda score: score[0])[1]
        return TrainingResult(rates[0], float(np.median(rates[1:])), accuracy)

    trials = {in_bfloat16: train_plain(0, in_bfloat16) for in_bfloat16 in (False, True)}
    in_bfloat16 = trials[True].rate > trials[False].rate
    expected = [trials[in_bfloat16], *(train_plain(s, in_bfloat16) for s in range(1, seed_count))]
    peer = f"plain PyTorch in {'bfloat16' if in_bfloat16 else 'float32'}"
    print_comparison(f"{name} on {dataset}", actual, peer, expected)
