"""Round weights to multiples of a step, so that they compress well."""

from dataclasses import dataclass

import numpy as np

MIN_QUANTIZED_SIZE = 2048  # smaller arrays are not quantized: they are cheap and sensitive to error
MAX_CODE = 2**30

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class QuantizedArray:
    """An array as integer multiples of `step`. Values within half a step of 0 are pruned to 0."""

    codes: np.ndarray
    dtype: str  # of the dequantized values
    step: float
    fine_rows: int  # the number of leading rows along the longest axis that use smaller steps

    def dequantize(self) -> np.ndarray:
        steps = _compute_steps(self.codes.shape, self.step, self.fine_rows)
        return np.multiply(self.codes, steps, dtype=self.dtype)


def _compute_steps(shape: tuple[int, ...], step: float, fine_rows: int) -> np.ndarray:
    """Return each row's step, shaped to broadcast.

    The word of rank r is about 1/r as common as the first (Zipf's law). A step that grows as the
    square root of r therefore gives the least error in a text for a given number of bits.
    """
    if not fine_rows:
        return np.array(step)
    ranks = np.arange(1, max(shape) + 1).clip(max=fine_rows)
    other_axes = tuple(axis for axis in range(len(shape)) if axis != np.argmax(shape))
    return np.expand_dims(step * np.sqrt(ranks / fine_rows), other_axes)


def can_quantize(array: np.ndarray) -> bool:
    """Return whether `array` holds weights, not indices, masks or integers stored as floats."""
    if array.dtype.kind != "f" or array.size < MIN_QUANTIZED_SIZE:
        return False
    return bool(np.isfinite(array).all() and np.ptp(array) > 0 and (array != array.round()).any())


def quantize_array(
    array: np.ndarray, step_scale: float, total_value_count: int, word_count: int
) -> QuantizedArray | np.ndarray:
    """Quantize `array`, one of a model's arrays with `total_value_count` elements in total.

    The step is `step_scale` standard deviations for an array that is the whole model. Smaller
    arrays get finer steps, since their precision costs fewer bytes.
    """
    step = step_scale * float(array.std(dtype=np.float64)) * (array.size / total_value_count) ** 0.5
    has_word_rows = max(array.shape) > word_count / 2  # vocabularies are sorted by frequency
    fine_rows = word_count if has_word_rows else 0
    codes = np.rint(array / _compute_steps(array.shape, step, fine_rows))
    if not np.abs(codes).max() < MAX_CODE:
        return array
    return QuantizedArray(codes.astype(np.int32), array.dtype.name, step, fine_rows)
