"""Device selection, validation and numerical precision."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import Any

import torch

from ..errors import SentlabError
from ..kernels.simd import HAS_BF16

# Limits GPU memory use, since plain PyTorch stores intermediate values that the kernels do not.
MAX_DEVICE_FLOATS = 50_000_000
MAX_CUDNN_STEPS = 65_535  # of a recurrent layer: pytorch/pytorch#133751


def is_accelerator(device: torch.device) -> bool:
    return device.type != "cpu"


def resolve_device(name: str) -> str:
    """Return the device for `name`, which is `auto` or a device that must be available."""
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    if name == "auto":
        return accelerator.type if accelerator else "cpu"
    try:
        device = torch.device(name)
    except RuntimeError:
        raise SentlabError(
            f"device={name} is not a valid device. Use cpu, auto, cuda, cuda:1 or mps."
        ) from None
    if device.type == "cpu":
        return "cpu"
    if not (accelerator and accelerator.type == device.type):
        raise SentlabError(
            f"device={name} is not available: PyTorch {torch.__version__} finds no {device.type} "
            "device. Use device=cpu or device=auto, or install a PyTorch build for your GPU."
        )
    device_count = torch.accelerator.device_count()
    # Not `device.index`, which wraps around above 127.
    if int(name.partition(":")[2] or 0) >= device_count:
        raise SentlabError(
            f"device={name} is not available: the highest index here is {device_count - 1}. Use "
            f"device={device.type}:{device_count - 1} or a lower index, or device=cpu."
        )
    return name


def assign_job_device(name: str, job_number: int) -> None:
    """Assign a visible GPU to sweep job `job_number` round-robin, unless `name` has an index."""
    if name in ("auto", "cuda") and torch.cuda.device_count() > 1:
        torch.cuda.set_device(job_number % torch.cuda.device_count())


def autocast_bfloat16(device: torch.device, enabled: bool) -> AbstractContextManager[object]:
    """Multiply in bfloat16 if `enabled` and the hardware has instructions for it."""
    if enabled and supports_bfloat16(device):
        # No cache of cast weights: a training step such as SAM changes them between its passes.
        return torch.autocast(device.type, torch.bfloat16, cache_enabled=False)
    return nullcontext()


@cache
def supports_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and HAS_BF16


@contextmanager
def _set_attribute(owner: object, name: str, value: object) -> Iterator[None]:
    previous = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, previous)


def limit_cudnn_steps(step_count: int) -> AbstractContextManager[None]:
    """Disable cuDNN if `step_count` exceeds `MAX_CUDNN_STEPS`."""
    if step_count <= MAX_CUDNN_STEPS:
        return nullcontext()
    return _set_attribute(torch.backends.cudnn, "enabled", False)


@contextmanager
def use_prediction_precision(device: torch.device) -> Iterator[None]:
    """Make cuDNN multiply in full float32, so that predictions agree with the CPU's."""
    if device.type == "cpu":
        yield
        return
    cudnn: Any = torch.backends.cudnn  # its stubs lack `conv`
    with (
        explain_out_of_memory(device, "Free some of its memory, or predict on the CPU."),
        _set_attribute(cudnn.conv, "fp32_precision", "ieee"),
        _set_attribute(cudnn.rnn, "fp32_precision", "ieee"),
    ):
        yield


@contextmanager
def explain_out_of_memory(device: torch.device | str, remedy: str) -> Iterator[None]:
    """Turn an accelerator's out-of-memory error into a `SentlabError` that ends with `remedy`."""
    try:
        yield
    except torch.OutOfMemoryError:
        raise SentlabError(f"device={device} is out of memory. {remedy}") from None
