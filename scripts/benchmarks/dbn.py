"""An RBM layer against scikit-learn's, and FSDBN against our DBN, on the hotel reviews."""

import numpy as np
from scipy.sparse import csr_array
from sklearn.neural_network import BernoulliRBM

from sentlab.solvers.rbm import RBM

from ._imdb import prepare_data
from ._shared import measure_best_time, print_rate_comparison, run_train_command


def main() -> None:
    hotel = prepare_data("data=hotel", "model=fsdbn")
    featurizer, batch_size = hotel.pipeline.featurizer, hotel.pipeline.model_settings.rbm.batch_size
    rows = featurizer.transform(hotel.data.texts)
    rbm, batches = (
        RBM(rows, featurizer.size, 100, 0.01),
        np.array_split(np.arange(len(rows)), -(-len(rows) // batch_size)),
    )
    seconds = measure_best_time(lambda: rbm.train_batches(batches, 0.05, 1))
    columns, values, offsets = rows.to_arrays()
    matrix = csr_array((values, columns, offsets), (len(rows), featurizer.size))
    peer = BernoulliRBM(100, learning_rate=0.05, batch_size=batch_size, n_iter=1)
    peer_seconds = min(
        measure_best_time(lambda m=m: peer.fit(m)) for m in (matrix, matrix.toarray())
    )
    print_rate_comparison(
        f"{featurizer.size:,} x 100 units",
        "texts/s",
        len(rows) / seconds,
        "scikit-learn",
        len(rows) / peer_seconds,
    )

    fsdbn, dbn = (
        run_train_command("data=hotel", "protocol=semi_supervised", f"model={m}")
        for m in ("fsdbn", "dbn")
    )
    print(
        f"  whole runs: FSDBN {fsdbn.seconds:.1f} s, DBN {dbn.seconds:.1f} s; "
        f"{fsdbn.seconds / dbn.seconds:.2f} of the time"
    )
