"""Kim's CNN in training, against plain PyTorch at the same sizes."""

from ._imdb import make_sorted_batches, measure_plain_throughput, prepare_data
from ._plain import PlainTextCNN
from ._shared import print_rate_comparison, run_train_command


def main() -> None:
    imdb = prepare_data("model=text_cnn")
    featurizer, model = imdb.pipeline.featurizer, imdb.settings.model
    inputs = featurizer.transform(imdb.data.texts)
    batches = make_sorted_batches(inputs, imdb.data.labels, imdb.settings.trainer.batch_size, 20)
    sizes = [model[key] for key in ("embedding_dim", "filters", "kernel_sizes", "dropout")]
    peer_rate = measure_plain_throughput(lambda: PlainTextCNN(featurizer.size, *sizes), batches)
    run = run_train_command(
        "data=imdb", "model=text_cnn", "trainer.epochs=3", "vectors.source=random"
    )
    print_rate_comparison(
        "training", "texts/s", run.metrics["train_docs_per_second"], "plain PyTorch", peer_rate
    )
