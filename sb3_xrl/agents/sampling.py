"""Actions from SB3's distributions, drawn with noise that the caller supplies."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch as th


def masked_argmax(scores: np.ndarray, masks: np.ndarray | None) -> np.ndarray:
    """The best allowed index in each row."""
    return (scores if masks is None else np.where(masks, scores, -np.inf)).argmax(axis=1)


def masked_softmax(logits: np.ndarray, masks: np.ndarray | None) -> np.ndarray:
    """Each row's probabilities, exactly 0 where the mask is false."""
    if masks is not None:
        logits = np.where(masks, logits, np.finfo(logits.dtype).min)
    weights = np.exp(logits - logits.max(axis=1, keepdims=True))
    return weights / weights.sum(axis=1, keepdims=True)


def choose(probabilities: np.ndarray, uniform: np.ndarray | None) -> np.ndarray:
    """An index in each row: the likeliest, or drawn by inverting the distribution function at ``uniform``."""
    if uniform is None:
        return probabilities.argmax(axis=1)
    cumulative = probabilities.cumsum(axis=1, dtype=np.float64)
    return (cumulative <= uniform[:, None] * cumulative[:, -1:]).sum(axis=1)


def draw(distribution: Any, masks: np.ndarray | None, noise: np.ndarray | None) -> tuple[np.ndarray, Any]:
    """Actions from an SB3 or sb3-contrib distribution, and each discrete choice's probability, side by side."""
    parts = getattr(distribution, "distributions", None) or distribution.distribution
    if isinstance(parts, th.distributions.Normal):
        actions = parts.mean
        if noise is not None:
            actions = parts.icdf(th.as_tensor(noise).clamp(1e-7, 1 - 1e-7).to(actions))
        squashed = (
            hasattr(distribution, "gaussian_actions") or getattr(distribution, "bijector", None) is not None
        )
        return (actions.tanh() if squashed else actions).cpu().numpy(), None
    if isinstance(parts, th.distributions.Bernoulli):
        on = parts.probs.cpu().numpy()
        switches = (on > (0.5 if noise is None else noise)).astype(np.float32)
        return switches, np.stack([1 - on, on], axis=2).reshape(len(on), -1)
    columns, chances, start = [], [], 0
    for index, part in enumerate(parts if isinstance(parts, list) else [parts]):
        logits = part.logits.cpu().numpy()
        stop = start + logits.shape[1]
        probabilities = masked_softmax(logits, None if masks is None else masks[:, start:stop])
        columns.append(choose(probabilities, None if noise is None else noise[:, index]))
        chances.append(probabilities)
        start = stop
    return np.stack(columns, axis=1), np.hstack(chances)
