"""Find the parameters of a PyTorch model that training does not update."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from ..errors import format_names
from ..models.base import Solve, Stage, Task
from ..pipelines.single import SingleModelPipeline
from ..training.context import Context
from .check_context import CheckContext
from .outcomes import CheckFailedError


def _find_unregistered_weights(model: nn.Module) -> Iterator[str]:
    """Yield the attributes with weights that `model.parameters()` does not list."""
    registered_parameters = set(model.parameters())
    for path, module in model.named_modules():
        for name, value in vars(module).items():
            items = value.values() if isinstance(value, dict) else value
            for item in items if isinstance(value, dict | list | tuple) else [value]:
                weights = item.parameters() if isinstance(item, nn.Module) else [item]
                if any(
                    isinstance(weight, Tensor)
                    and weight.requires_grad
                    and weight.is_leaf
                    and weight not in registered_parameters
                    for weight in weights
                ):
                    yield f"{path}.{name}".lstrip(".")
                    break


class _ParameterTracker:
    """Records each parameter's initial value and maximum gradient L1 norm during training."""

    def __init__(self) -> None:
        self.initial_values: dict[Tensor, Tensor] = {}
        self.max_gradient_norms: dict[Tensor, float] = {}

    def track_parameters(self, model: nn.Module, *_: object) -> None:
        for weight in model.parameters():
            if weight not in self.initial_values and not is_lazy(weight) and weight.requires_grad:
                self.initial_values[weight] = weight.detach().clone()
                weight.register_post_accumulate_grad_hook(self._record_gradient)

    def _record_gradient(self, weight: Tensor) -> None:
        assert weight.grad is not None
        gradient_norm = weight.grad.to_dense().abs().sum().item()
        self.max_gradient_norms[weight] = max(gradient_norm, self.max_gradient_norms.get(weight, 0))


def check_parameters(check_context: CheckContext) -> None:
    tracker = _ParameterTracker()
    settings = check_context.resolve_fold_settings(check_context.settings, check_context.data)
    pipeline = SingleModelPipeline(settings.featurizer, settings.model)

    class TrackedModel(pipeline.model_type):  # type: ignore[name-defined]
        def stages(self, task: Task) -> Iterator[Stage | Solve]:
            for stage in super().stages(task):
                tracker.track_parameters(self)
                yield stage

        def train(self, mode: bool = True) -> nn.Module:  # lazy parameters exist by now
            tracker.track_parameters(self)
            return super().train(mode)

    pipeline.model_type = TrackedModel
    context = Context(
        settings.trainer, check_context.data.label_space, settings.device, settings.seed
    )
    pipeline.fit(check_context.data, context)
    model = pipeline.model
    assert isinstance(model, nn.Module)
    if names := list(_find_unregistered_weights(model)):
        raise CheckFailedError(
            f"The weights in {format_names(names)} are neither trained nor saved.",
            "They are not registered. Use nn.ModuleList or nn.ModuleDict for layers, and "
            "nn.Parameter for tensors.",
        )

    unused_names: list[str] = []
    zero_gradient_names: list[str] = []
    unchanged_names: list[str] = []
    for name, weight in model.named_parameters():
        if not weight.requires_grad:
            continue
        is_updated = weight in tracker.initial_values and not torch.equal(
            weight, tracker.initial_values[weight]
        )
        gradient = tracker.max_gradient_norms.get(weight)
        if gradient is not None and gradient < 1e-6 and "bias" in name:
            continue  # a bias cancels out before a softmax or a normalisation
        if gradient == 0:
            zero_gradient_names.append(name)
        elif not is_updated:
            (unused_names if gradient is None else unchanged_names).append(name)
    errors = [
        (unused_names, "get no gradient", "They are not used in the loss, or they are detached."),
        (
            zero_gradient_names,
            "have a gradient of zero",
            "Their gradient passes through a factor of 0, a rounding operation or dead ReLUs.",
        ),
        (
            unchanged_names,
            "never change",
            "They are missing from the optimizer, or their learning rate is too low.",
        ),
    ]
    for names, finding, cause in errors:
        if names:
            remedy = "If that is intended, freeze them with requires_grad_(False)."
            raise CheckFailedError(
                f"The parameters {format_names(names)} {finding}.", f"{cause} {remedy}"
            )
