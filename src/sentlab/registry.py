"""Look up classes by name. Configs and saved models hold such names, never code to run."""

import importlib
from collections.abc import Callable

from .errors import SentlabError
from .plugins import load_plugins

# Each built-in name's module. It is imported on first use, since importing all would be slow.
BUILT_IN_MODELS = {
    "bpnn": "models.feed_forward",
    "char_cnn": "models.char_cnn",
    "dbn": "models.dbn",
    "fsdbn": "models.dbn",
    "hdbn": "models.hdbn",
    "logreg": "models.linear.margin",
    "lstm": "models.lstm",
    "lstm_lm": "models.lstm_lm",
    "mlp": "models.feed_forward",
    "naive_bayes": "models.linear.naive_bayes",
    "nbsvm": "models.linear.margin",
    "piv": "models.linear.piv",
    "simplified_cnn": "models.simplified_cnn",
    "spectral": "models.spectral",
    "svm": "models.linear.margin",
    "text_cnn": "models.text_cnn",
    "transformer": "models.transformer",
    "tsvm": "models.linear.tsvm",
}
BUILT_IN_FEATURIZERS = {
    "binary": "features.bag",
    "chars": "features.chars",
    "doc2vec": "features.doc2vec",
    "raw": "features.raw",
    "sentence": "encoders.featurizer",
    "tf": "features.bag",
    "tfidf": "features.bag",
    "tokens": "features.tokens",
    "views": "features.views",
    "word2vec": "features.word2vec",
}


class Registry[T]:
    def __init__(
        self, kind: str, built_in: dict[str, str], validate: Callable[[type], None] | None = None
    ) -> None:
        """Make an empty registry. `validate` may reject a class as it is registered."""
        self._validate = validate
        self.kind = kind
        self._built_in = {name: f"sentlab.{module}" for name, module in built_in.items()}
        self._classes: dict[str, type[T]] = {}

    def validate(self, definition: type) -> None:
        if self._validate:
            self._validate(definition)

    def register(self, *names: str) -> Callable[[type[T]], type[T]]:
        """Return a class decorator that adds the class to this registry.

        Parameters
        ----------
        *names : str
            The names by which a config selects the class.

        Returns
        -------
        callable
            A decorator that validates the class and returns it unchanged.
        """
        if not all(isinstance(name, str) for name in names):
            raise SentlabError(
                f"The names of a {self.kind} must be strings, got names={names!r}. Register it "
                'under a name, as in register("mine").'
            )

        def add_class(cls: type[T]) -> type[T]:
            self.validate(cls)
            for name in names:
                owner = self._built_in.get(name) or self._classes.get(name, cls).__module__
                if owner != cls.__module__:
                    raise SentlabError(
                        f"{cls.__module__} registers the {self.kind} {name!r}, but {owner} already "
                        "has that name. Use a different name, in the plugin's YAML file too."
                    )
                self._classes[name] = cls
            return cls

        return add_class

    def list_names(self) -> list[str]:
        load_plugins()
        return sorted({*self._built_in, *self._classes})

    def __getitem__(self, name: str) -> type[T]:
        if name in self._built_in:
            importlib.import_module(self._built_in[name])
        if name not in self._classes and name not in self.list_names():
            raise SentlabError(
                f"There is no {self.kind} {name!r}. Known: {', '.join(self.list_names())}. "
                "If it is your own, add --plugin FILE.py."
            )
        return self._classes[name]
