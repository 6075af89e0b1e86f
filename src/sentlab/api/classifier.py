"""Any sentlab model as a scikit-learn estimator."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from os import PathLike
from pathlib import Path
from typing import Any, Self, SupportsIndex

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from .. import plugins
from ..data.inputs import check_lengths, encode_labels, validate_texts, validate_values
from ..errors import SentlabError
from ..evaluation.predictions import Decisions
from ..inference.explanation import Explanation, explain_prediction
from ..pipelines.threshold_targets import get_threshold_caveat
from .classifier_fitting import fit_classifier
from .fitted import Fitted
from .labels import build_label_space, check_classes, convert_to_array
from .options import build_settings


class ClassifierError(SentlabError, ValueError):
    """Invalid input or options, for which scikit-learn expects a ValueError."""


@contextmanager
def _convert_to_value_errors() -> Iterator[None]:
    try:
        yield
    except SentlabError as error:
        raise ClassifierError(*error.args).with_traceback(error.__traceback__) from None


class Classifier(ClassifierMixin, BaseEstimator):
    """A scikit-learn text classifier that wraps any sentlab model.

    `fit` uses a validation split to select the epoch count or `c`, the calibration and any
    threshold, and then refits on all the texts with those values.

    Parameters
    ----------
    model : str, optional
        The model's name as on the command line, such as "svm". None uses the config's default.
    experiment : str, optional
        The name of an experiment config, such as "best".
    featurizer : str, optional
        The featurizer's name, such as "tfidf". None uses the model's default.
    **options
        Any other option, with `__` for its dots: `model__c=0.3`, `trainer__epochs=5`, `seed=1`.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels in their original type, in the column order of `predict_proba`.
    choices_ : dict or None
        The parameters selected on the validation split. None if that split would be too small.
    validation_scores_ : dict or None
        The metrics on the validation split. None if that split would be too small.
    threshold_ : dict or None
        The decision threshold, with its precision and recall on the validation split.
    """

    def __init__(
        self,
        model: str | None = None,
        *,
        experiment: str | None = None,
        featurizer: str | None = None,
        **options: Any,
    ) -> None:
        self.model = model
        self.experiment = experiment
        self.featurizer = featurizer
        self._options = options

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the estimator's parameters.

        Parameters
        ----------
        deep : bool, default True
            Ignored, since there are no nested estimators.

        Returns
        -------
        dict
            `model`, `experiment`, `featurizer` and every option that has been set.
        """
        return super().get_params(deep=False) | self._options

    def set_params(self, **params: Any) -> Self:
        """Set parameters or options. `fit` validates them, since options depend on the model.

        Parameters
        ----------
        **params
            Any keyword argument of the constructor.

        Returns
        -------
        self
        """
        named_params = {
            name: params.pop(name) for name in super().get_params(False) if name in params
        }
        self._options = self._options | params
        return super().set_params(**named_params)

    @_convert_to_value_errors()
    def fit(self, X: Iterable[str], y: Iterable[object]) -> Self:
        """Train on labeled texts.

        Parameters
        ----------
        X : iterable of str, of length n_texts
            The texts: a list, an array, or a pandas or Polars column.
        y : iterable of length n_texts
            The labels, of any type, with at least two classes and no missing value.

        Returns
        -------
        self
        """
        if y is None:
            raise SentlabError("Classifier requires y to be passed, but the target y is None.")
        texts = validate_texts(X)
        label_values = validate_values(y, "labels")
        check_lengths(texts, label_values)
        if None in label_values:
            raise SentlabError(
                f"labels[{label_values.index(None)}] is missing or NaN. Drop the unlabeled rows."
            )
        codes, classes = encode_labels(label_values)
        check_classes(classes)
        labels = np.array(codes)
        settings = build_settings(self.get_params())
        label_space = build_label_space(classes, settings.data.order)
        pipeline, selected_parameters, scores = fit_classifier(settings, texts, labels, label_space)

        self._fitted = Fitted(pipeline, texts, settings.device, settings.threads)
        self.classes_ = convert_to_array(classes, y)
        self.choices_ = selected_parameters
        self.validation_scores_ = scores
        self.threshold_ = None
        if pipeline.threshold and scores:
            probability = pipeline.threshold.probability
            self.threshold_ = settings.threshold.build_report(probability, validation=scores)
            if caveat := get_threshold_caveat(self.threshold_):
                warnings.warn(f"Note that {caveat}.", stacklevel=3)
        return self

    @_convert_to_value_errors()
    def decide(self, X: Iterable[str]) -> Decisions:
        """Predict probabilities, class indices and out-of-vocabulary flags in one pass.

        Parameters
        ----------
        X : iterable of str
            The texts to classify.

        Returns
        -------
        Decisions
            `probabilities` of shape (n_texts, n_classes), and `predicted` (indices into
            `classes_`) and `no_known_words`, both of shape (n_texts,).
        """
        if not hasattr(self, "_fitted"):  # `check_is_fitted` takes as long as a prediction
            check_is_fitted(self)
        return self._fitted.decide(validate_texts(X))

    def predict(self, X: Iterable[str]) -> np.ndarray:
        """Predict labels.

        Parameters
        ----------
        X : iterable of str
            The texts to classify.

        Returns
        -------
        ndarray of shape (n_texts,)
            Each text's most probable label, unless a decision threshold applies.
        """
        predicted = self.decide(X).predicted
        return self.classes_[predicted]

    def predict_proba(self, X: Iterable[str]) -> np.ndarray:
        """Predict class probabilities.

        Parameters
        ----------
        X : iterable of str
            The texts to classify.

        Returns
        -------
        ndarray of shape (n_texts, n_classes)
            The columns are in the order of `classes_`.
        """
        return self.decide(X).probabilities

    def predict_log_proba(self, X: Iterable[str]) -> np.ndarray:
        """Predict class log-probabilities.

        Parameters
        ----------
        X : iterable of str
            The texts to classify.

        Returns
        -------
        ndarray of shape (n_texts, n_classes)
            The natural logarithm of `predict_proba`.
        """
        return np.log(self.predict_proba(X))

    @_convert_to_value_errors()
    def explain(self, text: str) -> Explanation:
        """Predict one text, and attribute the prediction to its words.

        Parameters
        ----------
        text : str
            The text to explain, of at most 5,000 tokens.

        Returns
        -------
        dict
            The prediction and the word weights, as from `TrainedModel.explain`.
        """
        check_is_fitted(self)
        return explain_prediction(self._fitted.pipeline, *validate_texts([text]))

    def save(self, folder: str | PathLike[str]) -> None:
        """Write a model directory for `sentlab.load` and the commands.

        Parameters
        ----------
        folder : str or path-like
            The output directory. It must not be a file or a run directory.
        """
        check_is_fitted(self)
        self._fitted.save(Path(folder).expanduser())

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = True
        tags.input_tags.two_d_array = False
        return tags

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[object, ...]:
        """Pickle the plugin names too, since `n_jobs` worker processes start without plugins."""
        return _with_plugins, (type(self), list(plugins.requested_plugins)), self.__getstate__()


def _with_plugins(cls: type[Classifier], names: list[str]) -> Classifier:
    """Load the plugins and create an empty instance. Existing pickles import this by name."""
    for name in names:
        with suppress(SentlabError):  # a model that requires a missing plugin raises when loaded
            plugins.use_plugin(name)
    return cls.__new__(cls)
