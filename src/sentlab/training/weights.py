"""Copy, average and restore the parameters and buffers that a stage trains."""

from collections.abc import Callable, Iterable

from torch import Tensor, nn
from torch.nn.parameter import is_lazy

State = dict[str, Tensor]
BatchNorm = (
    nn.BatchNorm1d
    | nn.BatchNorm2d
    | nn.BatchNorm3d
    | nn.SyncBatchNorm
    | nn.LazyBatchNorm1d
    | nn.LazyBatchNorm2d
    | nn.LazyBatchNorm3d
)


def get_buffers(model: nn.Module) -> State:
    """Return the persistent buffers of `model`, such as batch norm's running statistics."""
    return {
        name: value.detach()
        for name, value in model.state_dict(keep_vars=True).items()
        if isinstance(value, Tensor) and not (isinstance(value, nn.Parameter) or is_lazy(value))
    }


class StageWeights:
    """A stage's parameters, and the model's buffers.

    They are looked up on each access, since a module may replace a buffer or a parameter's `data`.
    """

    def __init__(self, parameters: Iterable[Tensor], model: nn.Module | None) -> None:
        self.parameters = list(dict.fromkeys(parameters))
        self._model = model

    def get_state(self) -> State:
        state = {f"#{index}": weight.detach() for index, weight in enumerate(self.parameters)}
        return state if self._model is None else state | get_buffers(self._model)

    def clone_state(self) -> State:
        return clone_state(self.get_state())

    def load_state(self, values: State) -> None:
        copy_state(self.get_state(), values)

    def add_to_mean(self, means: State, count: int) -> None:
        """Update the running `means` with snapshot number `count`. Integer tensors are copied."""
        for name, value in self.get_state().items():
            mean = means[name]
            if not value.is_floating_point():
                mean.copy_(value)
            elif name.startswith("#"):
                mean.lerp_(value, 1 / count)
            else:  # a buffer may hold infinities, as an attention mask does
                mean.copy_(mean.lerp(value, 1 / count).where(mean != value, value))

    def are_finite(self) -> bool:
        return all(weight.detach().sum().isfinite() for weight in self.parameters)


def clone_state(state: State) -> State:
    return {name: tensor.clone() for name, tensor in state.items()}


def copy_state(targets: State, values: State) -> None:
    for name in targets.keys() & values.keys():
        if targets[name].data_ptr() != values[name].data_ptr():
            targets[name].copy_(values[name])


def find_batch_norms(model: nn.Module) -> list[BatchNorm]:
    return [layer for layer in model.modules() if isinstance(layer, BatchNorm)]


def refit_batch_norms(model: nn.Module, run_batches: Callable[[], object]) -> bool:
    """Recompute batch norm's running statistics, which weight averaging invalidates."""
    momenta = {
        layer: layer.momentum
        for layer in find_batch_norms(model)
        if layer.training and layer.track_running_stats and layer.num_batches_tracked
    }
    for layer in momenta:
        layer.reset_running_stats()
        layer.momentum = None  # a cumulative average over the batches
    if momenta:
        run_batches()
    for layer, momentum in momenta.items():
        layer.momentum = momentum
    return bool(momenta)
