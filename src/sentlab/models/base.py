"""The base class of PyTorch models."""

from collections.abc import Callable, Iterator
from functools import Placeholder, cached_property, partial
from itertools import chain
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from ..errors import SentlabError
from ..features.batches import DenseRows, Features, Sequences, SparseRows
from ..features.subword_batch import SubwordBatch
from ..features.vectors.sources import VectorSettings
from ..nn import LSTM, PooledConvolution, WordEmbedding, devices
from ..nn.collation import collate_sequences, collate_sparse_rows, transfer_to_device
from ..nn.devices import MAX_DEVICE_FLOATS
from ..settings import Schedule
from ..utils.threads import are_kernels_enabled
from .learner import MODELS, Learner, Weights
from .losses import Criterion
from .stages import Examples, Losses, Solve, Stage, Task

__all__ = ["MODELS", "Examples", "Model", "Solve", "Stage", "Task"]  # the plugin interface

MAX_PADDED_TOKENS = 8192  # per prediction batch, for a model with `pads`
ACCELERATOR_MAX_PADDED_TOKENS = 32_768


class Model(Learner, nn.Module):
    """A PyTorch module whose `forward` maps a batch to logits of shape (texts, classes).

    Parameters
    ----------
    settings : Settings
        The validated `model` section of the config.
    inputs : int
        The featurizer's output size: the vocabulary size or the number of features.
    classes : int
        The number of classes.
    """

    pads: ClassVar[bool] = True  # if True, prediction uses small batches of similar lengths
    by_length: ClassVar[bool] = False  # whether training batches are also grouped by length
    # Whether training on an accelerator may pad batches with dummy tokens and replay the step as
    # a CUDA graph. It applies only to the class that sets it.
    static_shapes: ClassVar[bool] = False
    can_continue = True

    def compute_losses(self, batch: Any, labels: Tensor, criterion: Criterion) -> Losses:
        """Run the forward pass and compute the training losses of one batch.

        Parameters
        ----------
        batch : Sequences, SparseRows, DenseRows or Strings
            The features, in a form listed in `takes`, on the model's device.
        labels : Tensor
            Class indices of shape (texts,), or with a teacher probabilities of shape (texts,
            classes).
        criterion : Criterion
            Maps `(logits, labels)` to the mean `trainer.loss`, with label smoothing and class
            weights.

        Returns
        -------
        dict of str to Tensor
            Scalars by name, the main loss first. Those that require a gradient are summed; the
            others are only logged.
        """
        return {"main": criterion(self(batch), labels)}

    def configure_optimizers(self, schedule: Schedule, steps: int) -> object:
        """Build the optimizers and learning rate schedulers of the supervised stage.

        Parameters
        ----------
        schedule : Schedule
            The trainer's settings, such as `lr` and `weight_decay`.
        steps : int
            The total number of optimizer steps. A scheduler steps after each.

        Returns
        -------
        object
            A `torch.optim` optimizer, a tuple of optimizers and schedulers, or None to use
            `trainer.optimizer`.
        """
        return None

    @property
    def device(self) -> torch.device:
        tensor = next(chain(self.parameters(), self.buffers()), None)
        return torch.device("cpu") if tensor is None else tensor.device

    def _list_word_embeddings(self) -> list[WordEmbedding]:
        return [layer for layer in self.modules() if isinstance(layer, WordEmbedding)]

    def runs_on_kernels(self) -> bool:
        return self._has_only_kernel_layers

    @cached_property
    def _has_only_kernel_layers(self) -> bool:
        """Whether kernel layers hold all parameters, apart from at most one dense layer's."""
        layers = [layer for layer in self.modules() if isinstance(layer, LSTM | PooledConvolution)]
        kernel_parameters = {
            weight
            for layer in (*layers, *self._list_word_embeddings())
            for weight in layer.parameters()
        }
        return bool(layers) and len(set(self.parameters()) - kernel_parameters) <= 2

    def count_parameters(self) -> int:
        return sum(weight.numel() for weight in self.parameters() if not is_lazy(weight))

    def stages(self, task: Task) -> Iterator[Stage | Solve]:
        """Yield the training stages. The default is the supervised stage alone.

        Parameters
        ----------
        task : Task
            The training data and the trainer's settings.

        Yields
        ------
        Stage or Solve
            The next stage. The trainer completes it before it resumes this generator.
        """
        yield self.supervised(task)

    def supervised(self, task: Task, lr_scales: dict[nn.Parameter, float] | None = None) -> Stage:
        """Build the stage that minimizes `compute_losses` on the labelled texts.

        Parameters
        ----------
        task : Task
            The training data and the trainer's settings.
        lr_scales : dict of Parameter to float, optional
            Learning rate multipliers, which override the defaults of these parameters.

        Returns
        -------
        Stage
            The stage named "train".
        """
        if not any(weight.requires_grad for weight in self.parameters()):
            raise SentlabError(
                f"model={self.settings.name} has no trainable parameters. Assign its layers to "
                "attributes in __init__, with nn.ModuleList for a list of them, or override "
                "stages() if it does not learn from gradients."
            )
        schedule = task.schedule
        criterion = Criterion(task, self.check_logits).to(self.device)
        parameter_lr_scales = dict.fromkeys(chain(self.parameters(), criterion.parameters()), 1.0)
        for embedding in self._list_word_embeddings():
            parameter_lr_scales |= embedding.get_lr_scales()
        for layer in self.modules():
            if isinstance(layer, LSTM | PooledConvolution):
                parameter_lr_scales |= dict.fromkeys(layer.parameters(), task.sequence_lr_scale)
        parameter_lr_scales |= lr_scales or {}
        soft_labels = task.data.soft_labels
        examples = task.train if soft_labels is None else Examples(task.train.inputs, soft_labels)
        return Stage(
            "train",
            examples,
            schedule,
            partial(self.compute_losses, Placeholder, Placeholder, criterion),  # type: ignore[arg-type]
            parameter_lr_scales,
            validation=task.validation,
            optimizers=self.configure_optimizers,
            unlabeled=task.featurize_unlabeled,
        )

    def compute_sort_lengths(self, inputs: Features) -> np.ndarray:
        """Return the length of each text in `inputs`, as the sort key for `by_length`."""
        return inputs.sizes()

    def floats_needed(self, sizes: np.ndarray) -> np.ndarray:
        """Estimate the activation count of `forward` without kernels, for each of `sizes`."""
        layers = [layer for layer in self.modules() if isinstance(layer, PooledConvolution)]
        return sum((layer.estimate_float_count(sizes) for layer in layers), sizes)

    def compute_batch_costs(self, sizes: np.ndarray) -> np.ndarray:
        costs = super().compute_batch_costs(sizes)
        if self.device.type == "cpu" and are_kernels_enabled():
            return costs
        return np.maximum(costs, self.floats_needed(sizes) / MAX_DEVICE_FLOATS * self.batch_values)

    def collate(self, batch: object, static_shapes: bool = False) -> object | None:
        """Convert `batch` to host tensors for transfer to an accelerator.

        Parameters
        ----------
        batch : object
            The features of one batch, on the host.
        static_shapes : bool
            Whether to pad the tensors to one of a few bucket shapes.

        Returns
        -------
        object or None
            The collated batch, or None to use `batch` unchanged.
        """
        if type(batch) is DenseRows:
            return DenseRows(batch.values)
        if type(batch) is SparseRows:
            return collate_sparse_rows(batch, static_shapes)
        # A plugin's subclass may have further fields, so only these two types are converted.
        if type(batch) is not Sequences and type(batch) is not SubwordBatch:
            return None
        if self._is_too_large_to_pad(batch.sizes()):
            return None
        collated = collate_sequences(batch, static_shapes)
        embeddings = self._list_word_embeddings()  # all use the same subword ids
        return embeddings[0].collate_subwords(collated) if embeddings else collated

    def _is_too_large_to_pad(self, lengths: np.ndarray) -> bool:
        """Return whether padding to `lengths.max()` needs too much memory."""
        padded_tokens = len(lengths) * lengths.max()
        if padded_tokens <= ACCELERATOR_MAX_PADDED_TOKENS:
            return False
        float_count = len(lengths) * self.floats_needed(lengths.max(keepdims=True))[0]
        return padded_tokens > 8 * lengths.sum() or float_count > 8 * MAX_DEVICE_FLOATS

    def move_batch(self, batch: Any, static_shapes: bool = False) -> object:
        """Return a host `batch` on the model's device."""
        device = self.device
        collated = self.collate(batch, static_shapes) if devices.is_accelerator(device) else None
        return batch.to(device) if collated is None else transfer_to_device(collated, device)

    def batches(self, inputs: Features) -> Iterator[Any]:
        self.eval()
        device = self.device
        return (batch.to(device) for batch in super().batches(inputs))

    def group_rows(self, inputs: Features) -> list[np.ndarray]:
        on_accelerator = devices.is_accelerator(self.device)
        if not ((self.pads or on_accelerator) and "sequences" in self.takes):
            return super().group_rows(inputs)
        lengths = inputs.sizes().astype(np.int64)
        if self.pads:
            max_tokens = ACCELERATOR_MAX_PADDED_TOKENS if on_accelerator else MAX_PADDED_TOKENS
            return _group_by_length(lengths, max_tokens // np.maximum(lengths, 16))
        return _group_by_length(lengths, self.batch_values // self.compute_batch_costs(lengths))

    @torch.no_grad()
    def compute_batch_logits(self, batch: Any) -> np.ndarray:
        if self.training:
            self.eval()
        with devices.use_prediction_precision(self.device):
            logits = self(self.move_batch(batch))
        self.check_logits(logits, len(batch))
        return _to_numpy(logits)

    def save_weights(self) -> Weights:
        state = self.state_dict(keep_vars=True)
        if non_tensors := [name for name, value in state.items() if not isinstance(value, Tensor)]:
            raise SentlabError(
                f"Only tensors are saved, but state_dict()[{non_tensors[0]!r}] is a "
                f"{type(state[non_tensors[0]]).__name__}. Store it in a buffer."
            )
        return {name: _to_numpy(value) for name, value in state.items() if not is_lazy(value)}

    def load_weights(self, weights: Weights) -> None:
        state = self.state_dict(keep_vars=True)
        uninitialized = {name: value for name, value in state.items() if is_lazy(value)}
        tensors = {name: torch.from_numpy(array) for name, array in weights.items()}
        self.load_state_dict(uninitialized | tensors)

    def load_initial_weights(self, weights: Weights) -> None:
        """Copy `weights` in place, since the stage already references the parameters."""
        tensors = {name: torch.from_numpy(array) for name, array in weights.items()}
        self.load_state_dict(tensors, strict=False)

    def move_to_device(self, device: str) -> None:
        with devices.explain_out_of_memory(device, "Lower the model's sizes, or use device=cpu."):
            self.to(device)

    def load_word_vectors(self, find_vectors: Callable[[int, VectorSettings], np.ndarray]) -> None:
        for embedding in self._list_word_embeddings():
            embedding.load_pretrained(
                find_vectors(embedding.settings.embedding_dim, embedding.settings.vectors)
            )

    def get_word_vectors(self) -> np.ndarray | None:
        embeddings = self._list_word_embeddings()
        return _to_numpy(embeddings[0].known_vectors()) if embeddings else None


def _to_numpy(tensor: Tensor) -> np.ndarray:
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy(force=True)


def _group_by_length(lengths: np.ndarray, max_counts: np.ndarray) -> list[np.ndarray]:
    """Group rows by descending length. A group that starts at row `i` has `max_counts[i]` rows.

    Every group has at least one row.
    """
    rows = np.argsort(-lengths, kind="stable")
    groups = []
    while len(rows):
        row_count = max(int(max_counts[rows[0]]), 1)
        groups.append(rows[:row_count])
        rows = rows[row_count:]
    return groups or [rows]
