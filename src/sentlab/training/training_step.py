"""The replaceable part of a gradient step: the forward and backward passes."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

from ..models.components import METHODS, check_signature
from ..models.stages import Losses

if TYPE_CHECKING:
    from torch import Tensor

    from ..models.base import Model
    from .perturbation import Perturb


@METHODS.register("standard")
class TrainingStep:
    """Computes one batch's gradients. `trainer.method` names a subclass.

    The trainer then accumulates and clips the gradients, and calls the optimizer. It sets the
    attributes below before the first step.

    Attributes
    ----------
    model : Model
        The model, in training mode.
    parameters : list of Tensor
        The parameters that this stage trains. Their `grad` is None when a step starts.
    compute_losses : callable
        Runs the forward pass on `(batch, labels)`, and returns scalar tensors by name.
    backward : callable
        Accumulates the gradients of a loss, or of the sum of a dictionary of losses.
    next_unlabeled_batch : callable
        Returns a random batch of unlabelled texts, or None if there are none.
    """

    model: Model
    parameters: list[Tensor]
    compute_losses: Callable[[Any, Tensor | None], Losses]
    backward: Callable[[Tensor | Losses], None]
    next_unlabeled_batch: Callable[[], Any]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        check_signature(cls.training_step, "self", "batch", "labels")

    def training_step(self, batch: Any, labels: Tensor | None) -> Tensor | Losses:
        """Run the forward and backward passes of one batch.

        Parameters
        ----------
        batch : Sequences, SparseRows, DenseRows or Strings
            The features, on the model's device.
        labels : Tensor or None
            Class indices of shape (texts,), a teacher's probabilities of shape (texts, classes), or
            None in an unsupervised stage.

        Returns
        -------
        Tensor or dict of str to Tensor
            The scalar losses to log, the main loss first.
        """
        losses = self.compute_losses(batch, labels)
        self.backward(losses)
        return losses

    def perturb_embeddings(self, batch: Any, perturb: Perturb) -> AbstractContextManager[None]:
        """Return a context manager that replaces the model's word vectors in forward passes.

        Parameters
        ----------
        batch : Sequences or Strings
            The batch that the model is called on within the block.
        perturb : callable
            Maps `vectors` of shape (tokens, dim) and `text_ids` of shape (tokens,), the index of
            each token's text, to new vectors of shape (tokens, dim).

        Returns
        -------
        context manager
            It removes its forward hooks on exit.
        """
        from .perturbation import perturb_embeddings

        return perturb_embeddings(self.model, batch, perturb)

    def state_dict(self) -> dict[str, Any]:
        """Return the state to store in a checkpoint.

        Returns
        -------
        dict
            Tensors, arrays, numbers, strings and containers of them. Other objects are omitted.
        """
        return {}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restore the state when a run resumes.

        Parameters
        ----------
        state : mapping
            The result of `state_dict`, with its tensors on the CPU.
        """
