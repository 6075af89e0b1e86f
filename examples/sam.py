"""Sharpness-aware minimisation (Foret et al. 2021).

sentlab train --plugin examples/sam.py 'trainer.method={name:sam,rho:0.05}'
"""

import torch

from sentlab.training import METHODS, TrainingStep


@METHODS.register("sam")
class SAM(TrainingStep):
    """Takes the gradient at the worst weights within a distance of `rho`."""

    def __init__(self, rho: float = 0.05) -> None:
        self.rho = rho

    def training_step(self, batch, labels):
        losses = self.compute_losses(batch, labels)
        self.backward(losses)
        weights = [weight for weight in self.parameters if weight.grad is not None]
        gradients = [weight.grad.to_dense() for weight in weights]
        scale = self.rho / (torch.nn.utils.get_total_norm(gradients) + 1e-12)
        originals = [weight.detach().clone() for weight in weights]
        for weight, gradient in zip(weights, gradients, strict=True):
            weight.detach().add_(gradient * scale)
            weight.grad = None
        self.backward(self.compute_losses(batch, labels))
        for weight, original in zip(weights, originals, strict=True):
            weight.detach().copy_(original)
        return losses
