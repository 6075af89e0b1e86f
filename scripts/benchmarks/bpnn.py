"""BPNN training against PyTorch's sparse `embedding_bag` at the same sizes."""

from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from sentlab.features.batches import SparseRows

from ._imdb import prepare_data
from ._shared import measure_best_time, print_rate_comparison, run_train_command

BATCH_COUNT = 40


class PlainBPNN(nn.Module):
    def __init__(self, feature_count: int, hidden_size: int, sparse: bool) -> None:
        super().__init__()
        options = {"mode": "sum", "sparse": sparse, "include_last_offset": True}
        self.hidden = nn.EmbeddingBag(feature_count, hidden_size, **options)
        self.output = nn.Linear(hidden_size, 2)

    def forward(self, rows: SparseRows) -> Tensor:
        sums = self.hidden(rows.ids, rows.offsets.int(), rows.values)
        return self.output(sums.sigmoid())


def measure_plain_throughput(model: PlainBPNN, batches: list[tuple[SparseRows, Tensor]]) -> float:
    """Return the texts a second: with sparse gradients and SparseAdam, or else fused Adam."""
    adam = partial(torch.optim.Adam, fused=True)
    hidden_optimizer = torch.optim.SparseAdam if model.hidden.sparse else adam
    optimizers = hidden_optimizer(model.hidden.parameters()), adam(model.output.parameters())

    def train_on_batches() -> None:
        for rows, labels in batches:
            model.zero_grad()
            nn.functional.cross_entropy(model(rows), labels).backward()
            for optimizer in optimizers:
                optimizer.step()

    return sum(len(labels) for _, labels in batches) / measure_best_time(train_on_batches)


def main() -> None:
    for max_ngram in (1, 2):
        overrides = "model=bpnn", f"featurizer.ngrams={max_ngram}"
        imdb = prepare_data(*overrides)
        featurizer = imdb.pipeline.featurizer
        sizes = featurizer.size, imdb.pipeline.model_settings.hidden_size[0]
        rows = featurizer.transform(imdb.data.texts)
        groups = np.arange(BATCH_COUNT * imdb.settings.trainer.batch_size).reshape(BATCH_COUNT, -1)
        batches = [
            (rows.take(indices), torch.from_numpy(imdb.data.labels[indices])) for indices in groups
        ]
        peer_rate = max(
            measure_plain_throughput(PlainBPNN(*sizes, sparse), batches) for sparse in (True, False)
        )
        rate = run_train_command("data=imdb", *overrides).metrics["train_docs_per_second"]
        print_rate_comparison(
            f"{featurizer.size:,} features", "texts/s", rate, "embedding_bag", peer_rate
        )
