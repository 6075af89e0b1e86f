"""Fast, trustworthy sentiment classification experiments.

Imports are lazy, so `import sentlab` does not load PyTorch.
"""

from collections.abc import Iterable, Mapping
from os import PathLike
from typing import TYPE_CHECKING, Any

from .errors import SentlabError
from .plugins import use_plugin

if TYPE_CHECKING:
    from .api.classifier import Classifier
    from .inference.trained import TrainedModel

__version__ = "0.3.0"
__all__ = ["Classifier", "SentlabError", "check", "load", "train", "use_plugin"]


def train(
    *overrides: str,
    data: object = None,
    config: Mapping[str, Any] | None = None,
    texts: Iterable[str] | None = None,
    labels: Iterable[object] | None = None,
    unlabeled: Iterable[str] | None = None,
    folder: str | PathLike[str] | None = None,
) -> "TrainedModel":
    """Train and evaluate a model, like `sentlab train`.

    Parameters
    ----------
    *overrides : str
        Hydra overrides, such as "model=svm". They take precedence over `config`.
    data : pandas or Polars DataFrame, optional
        A table to use as the dataset. Mutually exclusive with `texts` and `labels`.
    config : mapping, optional
        Nested settings.
    texts : iterable of str, optional
        The texts to use as the dataset.
    labels : iterable, optional
        One label per item of `texts`.
    unlabeled : iterable of str, optional
        Additional texts without labels.
    folder : str or path-like, optional
        The run's output directory.

    Returns
    -------
    TrainedModel
        The trained model, with the run's `metrics` and `folder`.
    """
    from .api import training

    return training.train_model(overrides, config, data, texts, labels, unlabeled, folder)


def check(*overrides: str) -> None:
    """Run the model checks, like `sentlab check`.

    Parameters
    ----------
    *overrides : str
        Hydra overrides that select and configure the model.

    Raises
    ------
    SentlabError
        If any check fails. The message lists the failures.
    """
    from .model_checks.checking import format_outcome, run_checks

    if failures := [
        format_outcome(outcome) for outcome in run_checks(overrides) if outcome.status == "FAILED"
    ]:
        raise SentlabError("\n".join(failures))


def load(run: str | PathLike[str], device: str = "cpu") -> "TrainedModel":
    """Load a saved model.

    Parameters
    ----------
    run : str or path-like
        A run directory, a relocated `model` directory or a packed model file.
    device : str
        The device for inference.

    Returns
    -------
    TrainedModel
    """
    from .inference.trained import TrainedModel

    return TrainedModel(run, device)


def __getattr__(name: str) -> type:
    if name != "Classifier":
        raise AttributeError(f"module 'sentlab' has no attribute {name!r}")
    from .api.classifier import Classifier  # scikit-learn takes a second to import

    return Classifier
