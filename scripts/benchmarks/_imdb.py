"""IMDB, prepared as a run prepares it."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from sentlab.config.composing import compose_config
from sentlab.data.corpus import Corpus, load_corpus
from sentlab.data.protocols import PROTOCOLS, Fold
from sentlab.data.training_data import TrainingData
from sentlab.features.batches import Sequences
from sentlab.kernels.simd import HAS_BF16
from sentlab.pipelines.single import SingleModelPipeline
from sentlab.runs.settings import RunSettings

from ._plain import pad_sequences, train_on_batches
from ._shared import measure_best_time


class PreparedData(NamedTuple):
    settings: RunSettings
    corpus: Corpus
    fold: Fold
    data: TrainingData
    pipeline: SingleModelPipeline


def prepare_data(*overrides: str) -> PreparedData:
    settings = RunSettings.parse(compose_config(["data=imdb", *overrides]))
    corpus = load_corpus(settings.data)
    (fold,) = PROTOCOLS["holdout"].parse(settings.protocol).split(corpus)
    data, pipeline = (
        TrainingData.from_fold(corpus, fold),
        SingleModelPipeline(settings.featurizer, settings.model),
    )
    pipeline.featurizer.fit(data)
    return PreparedData(settings, corpus, fold, data, pipeline)


def make_sorted_batches(
    inputs: Sequences, labels: np.ndarray, batch_size: int, batch_count: int
) -> list[tuple[Tensor, Tensor]]:
    """Batches of like lengths, padded to a multiple of 32, evenly spread over all lengths."""
    order = np.argsort(inputs.sizes())
    batches = []
    for start in ((np.arange(batch_count) + 0.5) / batch_count * (len(order) - batch_size)).astype(
        int
    ):
        batch = inputs.take(rows := order[start : start + batch_size])
        ids = pad_sequences(np.split(batch.ids.numpy(), batch.offsets[1:-1].numpy()))
        batches.append((ids, torch.from_numpy(labels[rows])))
    return batches


def measure_plain_throughput(
    build_model: Callable[[], nn.Module],
    batches: Iterable[tuple[Tensor, Tensor]],
    optimizer_type: type[torch.optim.Optimizer] | None = None,
) -> float:
    """Return the texts a second of plain PyTorch, warmed up and in its fastest form.

    That is with fused Adam, dense or sparse embeddings, and bfloat16 if the processor has it.
    `optimizer_type` replaces Adam, and takes dense embeddings.
    """

    def measure_throughput(sparse: bool, in_bf16: bool) -> float:
        model = build_model()
        model.embedding.sparse = sparse
        table, *other_parameters = model.parameters()
        optimizers = [
            torch.optim.Adam(other_parameters if sparse else [table, *other_parameters], fused=True)
        ]
        optimizers += [torch.optim.SparseAdam([table])] * sparse
        if optimizer_type:
            optimizers = [optimizer_type(model.parameters())]
        seconds = measure_best_time(lambda: train_on_batches(model, optimizers, batches, in_bf16))
        return sum(len(labels) for _, labels in batches) / seconds

    torch.set_flush_denormal(True)  # fading gradients would otherwise slow it down
    try:
        return max(
            measure_throughput(sparse, bf16)
            for sparse in {False, optimizer_type is None}
            for bf16 in {False, HAS_BF16}
        )
    finally:
        torch.set_flush_denormal(False)
