"""Calibrate logits: temperature scaling (Guo et al. 2017), ensemble weights and class offsets."""

import numpy as np


def softmax(logits: np.ndarray) -> np.ndarray:
    exponentials = np.exp(logits - logits.max(1, keepdims=True))
    return exponentials / exponentials.sum(1, keepdims=True)


def _compute_smoothed_target_logits(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the logits of `labels` with Platt's smoothing, which regularizes small samples."""
    smoothing = logits.shape[-1] / (len(labels) + logits.shape[-1])
    return (1 - smoothing) * logits[..., np.arange(len(labels)), labels] + smoothing * logits.mean(
        -1
    )


def _compute_max_temperature(logits: np.ndarray) -> float:
    """Return the temperature whose inverse is one standard error from zero.

    This bound prevents a few misclassifications from making the probabilities uniform.
    """
    return float(np.sqrt(logits.var(1).sum())) or 1.0


def fit_ensemble_weights(
    logits: np.ndarray, labels: np.ndarray, uniformity_penalty: float
) -> np.ndarray:
    """Fit non-negative model weights that minimize log loss. `logits`: (models, texts, classes).

    `uniformity_penalty` times their squared distance from their mean is added to the summed loss.
    """
    from scipy.optimize import minimize
    from scipy.special import logsumexp

    target_logits, model_count = _compute_smoothed_target_logits(logits, labels).sum(1), len(logits)

    def compute_loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        combined_logits, deviations = (
            np.einsum("m,mtc->tc", weights, logits),
            weights - weights.mean(),
        )
        loss = (
            logsumexp(combined_logits, 1).sum()
            - weights @ target_logits
            + uniformity_penalty * deviations @ deviations
        )
        return loss, np.einsum(
            "tc,mtc", softmax(combined_logits), logits
        ) - target_logits + 2 * uniformity_penalty * deviations

    weights = minimize(
        compute_loss,
        np.full(model_count, 1 / model_count),
        jac=True,
        bounds=[(1e-9, None)] * model_count,
    ).x
    return weights / min(1, _compute_max_temperature(np.tensordot(weights, logits, 1)))


def find_min_loss_temperature(logits: np.ndarray, labels: np.ndarray) -> float:
    """Return the temperature that minimizes log loss. It does not change the argmax."""
    max_logits = logits.max(1)
    target_logits = (_compute_smoothed_target_logits(logits, labels) - max_logits).sum()
    logits_by_class = (logits.T - max_logits).copy()  # NumPy is slow along a short last axis
    low, high = -7.0, 7.0
    for _ in range(30):  # the loss is convex in 1 / temperature, so bisect on its slope
        midpoint = (low + high) / 2
        exponentials = np.exp(logits_by_class / np.exp(midpoint))
        is_overconfident = (
            (exponentials * logits_by_class).sum(0) / exponentials.sum(0)
        ).sum() > target_logits
        low, high = (midpoint, high) if is_overconfident else (low, midpoint)
    return float(np.exp(low))


def fit_temperature(logits: np.ndarray, labels: np.ndarray) -> float:
    """Return `find_min_loss_temperature`, capped at `_compute_max_temperature` or 1 if larger."""
    return min(
        find_min_loss_temperature(logits, labels), max(_compute_max_temperature(logits), 1.0)
    )


def fit_bias_and_temperature(
    logits: np.ndarray, labels: np.ndarray, fixed_temperature: bool = False
) -> tuple[np.ndarray, float]:
    """Fit offsets and temperature that minimize log loss of `(logits + offsets) / temperature`.

    Each class's mean probability is then its frequency in `labels` (Alexandari et al. 2020).
    """
    from scipy.optimize import minimize
    from scipy.special import logsumexp

    text_count, class_count = logits.shape
    one_hot = np.eye(class_count)[labels]
    smoothing = class_count / (text_count + class_count)  # Platt's, towards the class frequencies
    targets = (1 - smoothing) * one_hot + smoothing * one_hot.mean(0)
    centered_logits = logits - logits.mean(0)  # which decouples the scale from the biases
    penalty = 0.05  # keeps the bias of a class without any text finite

    def compute_loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        scale, biases = parameters[0], parameters[1:]
        scaled_logits = scale * centered_logits + biases
        loss = (
            logsumexp(scaled_logits, 1).sum()
            - (targets * scaled_logits).sum()
            + penalty * biases @ biases
        )
        errors = softmax(scaled_logits) - targets
        return loss, np.append(
            (errors * centered_logits).sum(), errors.sum(0) + 2 * penalty * biases
        )

    min_scale = 1 / max(_compute_max_temperature(centered_logits), 1.0)
    bounds = [(1, 1) if fixed_temperature else (min_scale, 1e3), *[(None, None)] * class_count]
    solution = minimize(
        compute_loss, np.append(1, np.zeros(class_count)), jac=True, bounds=bounds
    ).x
    temperature = float(1 / solution[0])
    return solution[1:] * temperature - logits.mean(0), temperature


def _find_margin_threshold(margins: np.ndarray, target_count: int) -> float:
    """Return a threshold that `target_count` of `margins` exceed, as closely as ties allow."""
    values, value_counts = np.unique(margins, return_counts=True)
    thresholds = np.concatenate([values[:1] - 1, (values[:-1] + values[1:]) / 2, values[-1:] + 1])
    counts_above = len(margins) - np.append(0, value_counts.cumsum())
    return thresholds[np.abs(counts_above - target_count).argmin()]


def fit_decision_offsets(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return per-class logit offsets that match the predicted class counts to `labels`.

    Precision then equals recall. This needs far fewer minority-class texts than maximizing F1.
    """
    counts = np.bincount(labels, minlength=logits.shape[1])
    offsets = np.zeros(len(counts))
    for _ in range(50):
        shifted_logits = logits + offsets
        # Each class in turn is compared with the maximum of the others, before it and after it.
        padded_logits = np.pad(shifted_logits[:, 1:], ((0, 0), (0, 1)), constant_values=-np.inf)
        suffix_max = np.maximum.accumulate(padded_logits[:, ::-1], 1)[:, ::-1]
        prefix_max = np.full(len(labels), -np.inf)
        for label, count in enumerate(counts.tolist()):
            if 0 < count < len(labels):
                competing_logits = np.maximum(prefix_max, suffix_max[:, label])
                offsets[label] -= _find_margin_threshold(
                    shifted_logits[:, label] - competing_logits, count
                )
            prefix_max = np.maximum(prefix_max, logits[:, label] + offsets[label])
        if np.array_equal(np.bincount((logits + offsets).argmax(1), minlength=len(counts)), counts):
            break
    return offsets - offsets.mean()


def compute_calibration_error(
    labels: np.ndarray, probabilities: np.ndarray, bin_count: int = 15
) -> float:
    """Return the expected calibration error over equal-width confidence bins."""
    confidence, is_correct = probabilities.max(1), probabilities.argmax(1) == labels
    bin_indices = np.minimum(confidence * bin_count, bin_count - 1).astype(int)
    return float(np.abs(np.bincount(bin_indices, confidence - is_correct)).sum() / len(labels))
