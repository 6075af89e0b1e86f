"""Linear classifiers by dual coordinate descent (Hsieh et al. 2008; Yu, Huang & Lin 2011).

It minimises `|w|^2 / 2 + sum(cost[i] * loss(sign[i] * w.x[i]))`, as liblinear does, with the bias
as a last feature of 1. The rows are read in place, without a copy.
"""

import numpy as np

from .runtime import inlined, kernel


@inlined
def _solve_logistic_step(alpha: float, cost: float, margin: float, norm: float) -> float:
    """Solve `alpha = cost * sigmoid(-margin after the step)`, by Newton on the logit."""
    low, high = -margin - (cost - alpha) * norm, -margin + alpha * norm
    logit = min(max(np.log(max(alpha, 1e-30) / max(cost - alpha, 1e-30)), low), high)
    for _ in range(50):
        fraction = 1 / (1 + np.exp(-logit))
        residual = logit + margin + (cost * fraction - alpha) * norm
        if abs(residual) < 1e-6:
            break
        low, high = (low, logit) if residual > 0 else (logit, high)
        logit -= residual / (1 + cost * norm * fraction * (1 - fraction))
        if not low < logit < high:
            logit = (low + high) / 2
    return cost * fraction


@kernel
def run_coordinate_pass(
    columns: np.ndarray,
    values: np.ndarray,
    offsets: np.ndarray,
    row_indices: np.ndarray,  # the rows to visit
    docs: np.ndarray,  # their indices in `signs`, `costs` and `alphas`
    costs: np.ndarray,
    logistic: bool,
    signs: np.ndarray,
    weight: np.ndarray,  # (inputs + 1, 2): the weight for unscaled rows, and the squared scale
    alphas: np.ndarray,
    scores: np.ndarray,  # receives each row's score before its update
) -> tuple[float, float]:
    """Run one pass of coordinate descent; return the accumulated duality gap and loss."""
    gap, loss = 0.0, 1e-30
    for index, doc in enumerate(docs):
        start, stop = offsets[row_indices[index]], offsets[row_indices[index] + 1]
        row, ids = values[start:stop], columns[start:stop]
        score = weight[-1, 0]
        norm = np.float32(1)
        for entry in range(len(row)):
            score += weight[np.uint32(ids[entry]), 0] * row[entry]
            norm += weight[np.uint32(ids[entry]), 1] * row[entry] * row[entry]
        scores[doc] = score
        margin = signs[doc] * np.float64(score)
        alpha = alphas[doc]
        cost = costs[doc]
        if logistic:
            fraction = min(max(alpha / cost, 1e-30), 1 - 1e-15)
            primal = cost * np.logaddexp(0, -margin)
            dual = -cost * (fraction * np.log(fraction) + (1 - fraction) * np.log1p(-fraction))
            alphas[doc] = _solve_logistic_step(alpha, cost, margin, norm)
        else:  # the squared hinge
            primal = cost * max(0, 1 - margin) ** 2
            dual = alpha - alpha**2 / (4 * cost)
            delta = (1 - margin - alpha / (2 * cost)) / (norm + 1 / (2 * cost))
            alphas[doc] = max(0, alpha + delta)
        gap += primal - dual + alpha * margin
        loss += dual + primal
        step = np.float32((alphas[doc] - alpha) * signs[doc])
        if step != 0:
            weight[-1, 0] += step
            for entry in range(len(row)):
                weight[np.uint32(ids[entry]), 0] += (
                    step * row[entry] * weight[np.uint32(ids[entry]), 1]
                )
    return gap, loss
