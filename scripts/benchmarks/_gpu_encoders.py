"""Fine-tune and run a pretrained encoder on a GPU, in sentlab and in Hugging Face's libraries."""

import tempfile
import time
from functools import partial

import numpy as np
import torch

import sentlab

from ._gpu_networks import TrainingResult, print_comparison, train_sentlab
from ._imdb import prepare_data
from ._shared import measure_best_time, print_rate_comparison

MAX_LENGTH = 256
LABEL_COUNT = 6400
ENCODED_TEXT_COUNT = 10_000


def compare_fine_tuning(dataset: str, encoder: str) -> None:
    import transformers

    overrides = ["model=transformer", f"model.encoder={encoder}", f"data={dataset}"]
    overrides += [f"model.max_length={MAX_LENGTH}", f"protocol.labels={LABEL_COUNT}"]
    actual = train_sentlab(*overrides)

    settings, corpus, fold, data, _ = prepare_data(*overrides)
    transformers.logging.set_verbosity_error()
    tokenizer = transformers.AutoTokenizer.from_pretrained(encoder)

    def tokenize_examples(texts: list[str], labels: np.ndarray) -> list[dict[str, object]]:
        all_ids = tokenizer(texts, truncation=True, max_length=MAX_LENGTH)["input_ids"]
        pairs = zip(all_ids, labels.tolist(), strict=True)
        return [{"input_ids": ids, "labels": label} for ids, label in pairs]

    rates = []

    class EpochTimer(transformers.TrainerCallback):
        def on_epoch_begin(self, *args: object, **kwargs: object) -> None:
            self.start_time = time.perf_counter()

        def on_epoch_end(self, *args: object, **kwargs: object) -> None:
            torch.cuda.synchronize()
            rates.append(len(data.labels) / (time.perf_counter() - self.start_time))

    with tempfile.TemporaryDirectory() as directory:
        arguments = transformers.TrainingArguments(
            directory,
            bf16=True,
            optim="adamw_torch_fused",
            learning_rate=settings.trainer.lr,
            warmup_steps=settings.trainer.decay_warmup,
            max_grad_norm=0,
            num_train_epochs=settings.trainer.epochs,
            per_device_train_batch_size=settings.trainer.batch_size,
            per_device_eval_batch_size=256,
            train_sampling_strategy="group_by_length",
            logging_nan_inf_filter=False,  # it would wait for each step's loss
            save_strategy="no",
            logging_strategy="no",
            disable_tqdm=True,
        )
        trainer = transformers.Trainer(
            transformers.AutoModelForSequenceClassification.from_pretrained(
                encoder, dtype=torch.float32
            ),
            arguments,
            transformers.DataCollatorWithPadding(tokenizer, pad_to_multiple_of=8),
            train_dataset=tokenize_examples(data.texts.read_strings(), data.labels),
            callbacks=[EpochTimer()],
        )
        trainer.remove_callback(transformers.PrinterCallback)
        trainer.train()
        test = tokenize_examples(
            corpus.get_texts(fold.test).read_strings(), corpus.labels[fold.test]
        )
        output = trainer.predict(test)
    accuracy = np.mean(output.predictions.argmax(1) == output.label_ids)
    expected = TrainingResult(rates[0], float(np.median(rates[1:])), accuracy)
    print_comparison(f"fine-tuning on {dataset}", [actual], "Trainer", [expected])


def compare_encoding(dataset: str, encoder: str) -> None:
    from sentence_transformers import SentenceTransformer
    from sklearn.linear_model import LogisticRegressionCV
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    common = [f"data={dataset}", "data.phrases=false", f"protocol.labels={LABEL_COUNT}"]
    overrides = ["model=logreg", "featurizer=sentence", f"featurizer.encoder={encoder}"]
    overrides += ["featurizer.last_layers=1", f"featurizer.max_length={MAX_LENGTH}"]
    _, corpus, fold, data, _ = prepare_data(*common)
    rows = np.concatenate([fold.test, fold.train])[:ENCODED_TEXT_COUNT]
    texts = corpus.get_texts(rows).read_strings()
    with tempfile.TemporaryDirectory() as directory:
        model = sentlab.train(*common, *overrides, "device=cuda", folder=directory)
        seconds = measure_best_time(partial(model.probabilities, texts))

    peer = SentenceTransformer(encoder, device="cuda", model_kwargs={"dtype": torch.bfloat16})
    peer.max_seq_length = MAX_LENGTH
    head = make_pipeline(StandardScaler(), LogisticRegressionCV(Cs=[1e-3, 1e-2], cv=2))
    head.fit(peer.encode(data.texts.read_strings(), batch_size=512), data.labels)

    def predict_with_peer(texts: list[str], batch_size: int) -> np.ndarray:
        vectors = peer.encode(texts, batch_size=batch_size, convert_to_tensor=True)
        return head.predict_proba(vectors.float().numpy(force=True))

    peer_seconds = min(measure_best_time(partial(predict_with_peer, texts, n)) for n in (128, 1024))
    rate, peer_rate = len(texts) / seconds, len(texts) / peer_seconds
    print_rate_comparison(
        f"encoding {dataset}", "texts/s", rate, "sentence-transformers", peer_rate
    )
    predictions = predict_with_peer(corpus.get_texts(fold.test).read_strings(), 1024).argmax(1)
    peer_accuracy = np.mean(predictions == corpus.labels[fold.test])
    print(f"    accuracy {model.metrics['test']['accuracy']:.2%} and {peer_accuracy:.2%}")
