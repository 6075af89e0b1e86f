"""A trained model, as `sentlab.train` and `sentlab.load` return it."""

from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from ..data.inputs import validate_texts
from ..errors import SentlabError
from ..evaluation.predictions import Decisions, Prediction, build_predictions
from ..runs.store.reading import read_metrics
from ..serialization.saving import SavedModel
from .display import describe_model, format_summary_html, format_summary_text
from .explanation import Explanation, explain_prediction
from .frames import DataFrameOrigin, build_held_out_frame, build_prediction_frame, select_texts

MAX_GENERATED_WORDS = 10_000


class TrainedModel:
    """A trained model that is loaded for inference.

    Parameters
    ----------
    run : str or path-like
        A run directory, a model directory or a packed model file.
    device : str, default "cpu"
        The PyTorch device to load the model on, such as "cuda".

    Attributes
    ----------
    folder : Path
        The path that the model was loaded from.
    name : str
        The model's name, such as "svm".
    classes : list
        The labels in their original types, in the column order of `probabilities`.
    class_names : list of str
        The same labels as strings, as files and commands write them.
    threshold : dict or None
        The label and probability of the decision threshold, if there is one.
    metrics : dict or None
        The run's metrics.json. None for a standalone model directory or a packed model.
    """

    origin = DataFrameOrigin()  # `sentlab.train` sets the library and index of the training data

    def __init__(self, run: str | PathLike[str], device: str = "cpu") -> None:
        self.folder = Path(run).expanduser()
        self.saved = SavedModel.from_path(self.folder)
        self.pipeline = self.saved.load(device)
        self.name = self.pipeline.name
        self.classes = self.pipeline.label_space.labels
        self.class_names = self.pipeline.label_space.names
        self.threshold = self.pipeline.serialize_threshold()
        self.metrics: dict[str, Any] | None = None
        if (self.folder / "metrics.json").exists():
            self.metrics = read_metrics(self.folder)

    def _describe_model(self) -> list[tuple[str, str]]:
        return [*describe_model(self.pipeline, self.metrics), ("folder", str(self.folder))]

    def __repr__(self) -> str:
        return format_summary_text(f"sentlab model {self.name}", self._describe_model())

    def _repr_html_(self) -> str:
        return format_summary_html(f"sentlab model {self.name}", self._describe_model())

    def decide(self, texts: Iterable[str]) -> Decisions:
        """Predict as arrays, which is faster than `predict` for many texts.

        Parameters
        ----------
        texts : iterable of str, or DataFrame
            The texts to classify. A DataFrame must have the text columns used in training.

        Returns
        -------
        Decisions
            `probabilities` of shape (n_texts, n_classes), and `predicted` (indices into
            `classes`) and `no_known_words`, both of shape (n_texts,).
        """
        return self.pipeline.predict_decisions(
            validate_texts(select_texts(texts, self.saved.training_columns))
        )

    def probabilities(self, texts: Iterable[str]) -> np.ndarray:
        """Predict class probabilities.

        Parameters
        ----------
        texts : iterable of str, or DataFrame
            As for `decide`.

        Returns
        -------
        ndarray of shape (n_texts, n_classes)
            The columns are in the order of `classes`.
        """
        return self.decide(texts).probabilities

    def predict(self, texts: Iterable[str]) -> list[Prediction]:
        """Predict each text's label and class probabilities.

        Parameters
        ----------
        texts : iterable of str, or DataFrame
            As for `decide`.

        Returns
        -------
        list of dict
            For each text, its "label" and the "probabilities" by label. A text with no
            in-vocabulary word also has "no_known_words".
        """
        return build_predictions(self.decide(texts), self.classes)

    def predict_frame(self, texts: Iterable[str]) -> Any:
        """Predict as a DataFrame.

        Parameters
        ----------
        texts : iterable of str, or DataFrame
            As for `decide`.

        Returns
        -------
        DataFrame
            The columns predicted_label, p_CLASS for each class, and no_known_words. Polars
            input gives a Polars DataFrame; the index of pandas input is preserved.
        """
        return build_prediction_frame(self.decide(texts), self.pipeline.label_space, texts)

    def held_out_predictions(self, split: str = "test") -> Any:
        """Read the predictions that the run saved for a held-out split.

        Parameters
        ----------
        split : {"test", "validation"}, default "test"
            The split to read.

        Returns
        -------
        DataFrame
            The columns row, fold, true_label, predicted_label, and p_CLASS for each class. In
            pandas, the rows' ids are the index if every row has one.
        """
        return build_held_out_frame(self.folder, split, self.pipeline.label_space, self.origin)

    def explain(self, text: str) -> Explanation:
        """Predict one text, and attribute the prediction to its words.

        Parameters
        ----------
        text : str
            The text to explain, of at most 5,000 tokens.

        Returns
        -------
        dict
            The keys of `predict`, plus "against", "method", "log_odds", "baseline", "words" and
            "windows". Weights are contributions to the log odds of "label" versus "against".
        """
        if not isinstance(text, str):
            raise SentlabError(
                f"explain takes one text, but text has the type {type(text).__name__}. Pass a str."
            )
        return explain_prediction(self.pipeline, *validate_texts([text]))

    def generate(
        self, prompt: str = "", words: int = 60, temperature: float = 0.8, seed: int = 0
    ) -> str:
        """Sample a continuation of `prompt` from a language model.

        Parameters
        ----------
        prompt : str, default ""
            The start of the text.
        words : int, default 60
            The maximum number of words to sample, from 1 to 10,000. The model may stop earlier.
        temperature : float, default 0.8
            The softmax temperature, 0 or more. Lower values give more probable words.
        seed : int, default 0
            The random seed for sampling.

        Returns
        -------
        str
            The generated text.
        """
        if not (temperature >= 0 and 0 < words <= MAX_GENERATED_WORDS):
            raise SentlabError(
                f"temperature must be 0 or more, and words from 1 to {MAX_GENERATED_WORDS:,}, "
                f"but got temperature={temperature} and words={words}."
            )
        (prompt,) = validate_texts([prompt])
        return self.pipeline.generate_text(prompt, words, temperature, seed)
