"""Adversarial and virtual adversarial training on word vectors (Miyato, Dai & Goodfellow 2017)."""

from collections.abc import Callable, Iterator, Sized
from contextlib import contextmanager

import torch
from torch import Tensor
from torch.nn import functional as F

from ..models.components import METHODS
from ..models.stages import Losses
from .perturbation import Perturb
from .step_runner import sum_losses
from .training_step import TrainingStep


def normalize_per_text(
    direction: Tensor, text_ids: Tensor, text_count: int, norm: Tensor
) -> Tensor:
    """Scale `direction` (tokens, dim), so that the rows of each text together have `norm`."""
    # In float64, since the squares of a confident text's gradient underflow in float32.
    squared_norms = torch.linalg.vector_norm(direction, dim=1, dtype=torch.float64).square()
    text_norms = (
        squared_norms.new_zeros(text_count).index_put_((text_ids,), squared_norms, True).sqrt()
    )
    return direction * (norm / text_norms.clamp(min=1e-30)).to(direction.dtype)[text_ids, None]


class _AdversarialStep(TrainingStep):
    """`epsilon` is the L2 norm of a text's perturbation, relative to the mean token vector norm."""

    def __init__(self, epsilon: float, weight: float) -> None:
        self.epsilon = epsilon
        self.weight = weight

    def _scale_perturbation(
        self, direction: Tensor, vectors: Tensor, text_ids: Tensor, batch: Sized
    ) -> Tensor:
        norm = self.epsilon * vectors.detach().norm(dim=1).mean()
        return normalize_per_text(direction, text_ids, len(batch), norm)

    def _make_gradient_perturbation(self, probes: list[Tensor], batch: Sized) -> Perturb:
        """Perturb each call of an embedding along the gradient of the probe from that call."""
        remaining_probes = iter(probes)

        def perturb_vectors(vectors: Tensor, text_ids: Tensor) -> Tensor:
            gradient = next(remaining_probes).grad
            if gradient is None:
                return vectors
            return vectors + self._scale_perturbation(gradient, vectors, text_ids, batch)

        return perturb_vectors

    @contextmanager
    def _fork_rng(self) -> Iterator[None]:
        """Restore the RNG state on exit, so that the next pass has the same dropout masks."""
        device = self.model.device
        devices = [] if device.type == "cpu" else [device]
        with torch.random.fork_rng(devices, device_type=device.type):
            yield


def _make_probe_hook(
    probes: list[Tensor], make_probe: Callable[[Tensor, Tensor], Tensor]
) -> Perturb:
    """Add a leaf tensor to the vectors, which gets their gradient even if they are frozen."""

    def perturb_vectors(vectors: Tensor, text_ids: Tensor) -> Tensor:
        probes.append(make_probe(vectors, text_ids).requires_grad_())
        return vectors + probes[-1]

    return perturb_vectors


@METHODS.register("fgm")
class FastGradientMethod(_AdversarialStep):
    """Adds the loss at word vectors that are perturbed along the loss's gradient."""

    def training_step(self, batch: Sized, labels: Tensor | None) -> Losses:
        probes: list[Tensor] = []
        add_zeros = _make_probe_hook(probes, lambda vectors, _: torch.zeros_like(vectors))
        with self._fork_rng(), self.perturb_embeddings(batch, add_zeros):
            losses = self.compute_losses(batch, labels)
        self.backward(losses)
        with self.perturb_embeddings(batch, self._make_gradient_perturbation(probes, batch)):
            adversarial_loss = self.weight * sum_losses(self.compute_losses(batch, labels))
        self.backward(adversarial_loss)
        return losses | {"adversarial": adversarial_loss}


@METHODS.register("vat")
class VirtualAdversarialTraining(_AdversarialStep):
    """Adds the KL divergence of the predictions under the worst-case small perturbation.

    That needs no label, so it applies to the batch and to a batch of unlabelled texts.
    """

    def __init__(self, epsilon: float, weight: float, probe_scale: float) -> None:
        super().__init__(epsilon, weight)
        self.probe_scale = probe_scale

    def training_step(self, batch: Sized, labels: Tensor | None) -> Losses:
        losses = self.compute_losses(batch, labels)
        self.backward(losses)
        unlabeled_batch = self.next_unlabeled_batch()
        batches = [batch] if unlabeled_batch is None else [batch, unlabeled_batch]
        divergence = torch.stack(list(map(self._compute_divergence, batches))).mean()
        self.backward(virtual_adversarial_loss := self.weight * divergence)
        return losses | {"virtual_adversarial": virtual_adversarial_loss}

    def _compute_divergence(self, batch: Sized) -> Tensor:
        # Drawn before the passes, whose dropout masks must agree.
        generator = torch.Generator(self.model.device).manual_seed(int(torch.randint(2**62, ())))

        def draw_probe(vectors: Tensor, text_ids: Tensor) -> Tensor:
            noise = torch.empty_like(vectors).normal_(generator=generator)
            return self.probe_scale * self._scale_perturbation(noise, vectors, text_ids, batch)

        def compute_kl_divergence(logits: Tensor) -> Tensor:
            perturbed_log_probabilities = logits.float().log_softmax(1)
            return F.kl_div(
                perturbed_log_probabilities,
                clean_log_probabilities,
                reduction="batchmean",
                log_target=True,
            )

        with self._fork_rng(), torch.no_grad():
            clean_log_probabilities = self.model(batch).float().log_softmax(1)
        probes: list[Tensor] = []
        add_noise = _make_probe_hook(probes, draw_probe)
        with self._fork_rng(), self.perturb_embeddings(batch, add_noise):
            # One step of power iteration finds the direction of the largest change.
            compute_kl_divergence(self.model(batch)).backward(inputs=probes)
        with self.perturb_embeddings(batch, self._make_gradient_perturbation(probes, batch)):
            return compute_kl_divergence(self.model(batch))
