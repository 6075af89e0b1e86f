"""CNN training against plain PyTorch at the same sizes."""

import torch

from ._imdb import make_sorted_batches, measure_plain_throughput, prepare_data
from ._plain import PlainCNN
from ._shared import print_rate_comparison, run_train_command


def main() -> None:
    imdb = prepare_data()
    featurizer, model = imdb.pipeline.featurizer, imdb.settings.model
    batches = make_sorted_batches(featurizer.transform(imdb.data.texts), imdb.data.labels, 64, 50)
    sizes = featurizer.size, model["embedding_dim"], model["filters"], model["kernel_size"]
    peer_rate = measure_plain_throughput(lambda: PlainCNN(*sizes), batches)
    rate = run_train_command("data=imdb").metrics["train_docs_per_second"]
    print_rate_comparison("training", "texts/s", rate, "plain PyTorch", peer_rate)
    peer_rate = measure_plain_throughput(lambda: PlainCNN(*sizes), batches, torch.optim.NAdam)
    overrides = "data=imdb", "trainer.optimizer={_target_:torch.optim.NAdam}", "trainer.epochs=2"
    rate = run_train_command(*overrides).metrics["train_docs_per_second"]
    print_rate_comparison("with NAdam", "texts/s", rate, "plain PyTorch", peer_rate)
