"""LSTM training against plain PyTorch at the same sizes."""

from ._imdb import make_sorted_batches, measure_plain_throughput, prepare_data
from ._plain import PlainLSTM
from ._shared import print_rate_comparison, run_train_command


def main() -> None:
    imdb = prepare_data("model=lstm")
    featurizer, model = imdb.pipeline.featurizer, imdb.settings.model
    inputs = featurizer.transform(imdb.data.texts)
    batches = make_sorted_batches(inputs, imdb.data.labels, imdb.settings.trainer.batch_size, 40)
    sizes = [model[key] for key in ("embedding_dim", "hidden_size", "layers")]
    peer_rate = measure_plain_throughput(lambda: PlainLSTM(featurizer.size, *sizes), batches)
    rate = run_train_command("data=imdb", "model=lstm", "trainer.epochs=3").metrics[
        "train_docs_per_second"
    ]
    print_rate_comparison("training", "texts/s", rate, "plain PyTorch", peer_rate)
