"""What a stock SB3 zip shows of the observations that its model was trained on.

It holds no record of the wrappers. But it keeps the last observation, with a raw one beside it, and the optimizer's
state, which tells how large each input was.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.torch_layers import CombinedExtractor, FlattenExtractor

from sb3_xrl.utils import batches

# How much nearer the optimizer's sizes must be to one kind of input than to the other, as a mean log ratio.
# benchmarks/normalization_check.py counts the mistakes that this makes.
_RAW_LEAD, _NORMALIZED_LEAD = 0.3, 0.9
_SMALLEST_SIZE = 1e-3


def had_vec_normalize(model: Any) -> bool:
    """Whether the file proves a ``VecNormalize``, of observations, rewards or both."""
    raw, seen = model._last_original_obs, model._last_obs
    if isinstance(model, OffPolicyAlgorithm):
        # Without one, the raw observation is that of the step before.
        return raw is not None and seen is not None and _types(raw) != _types(seen)
    return raw is not None


def has_normalized_space(model: Any) -> bool:
    """Whether the model's observation space is the one that Gymnasium's ``NormalizeObservation`` declares."""
    space = model.observation_space
    is_float32 = isinstance(space, spaces.Box) and space.dtype == np.float32
    return is_float32 and not (space.bounded_below.any() or space.bounded_above.any())


def may_be_normalized(model: Any) -> bool:
    """False where the file proves that the observations were raw."""
    space, raw, seen = model.observation_space, model._last_original_obs, model._last_obs
    parts = space.spaces if isinstance(space, spaces.Dict) else {None: space}
    keys = [key for key, part in parts.items() if isinstance(part, spaces.Box) and not is_image_space(part)]
    if seen is not None:  # both normalisers give float32
        keys = [key for key in keys if (seen if key is None else seen[key]).dtype == np.float32]
    if not keys or not model.num_timesteps:
        return False
    if (
        has_normalized_space(model) or model.ep_info_buffer is None
    ):  # or the file was saved without its traces
        return True
    is_unchanged = (
        raw is not None and seen is not None and np.array_equal(_flat(raw, space), _flat(seen, space))
    )
    return raw is not None and not is_unchanged


def rules_out(model: Any, normalize: Callable[[Any], Any]) -> bool:
    """Whether the file shows that the model was not trained under this ``VecNormalize``."""
    space, raw, seen = model.observation_space, model._last_original_obs, model._last_obs
    if not isinstance(model, OffPolicyAlgorithm):
        return raw is None and model.ep_info_buffer is not None  # learn() sets both under VecNormalize
    if raw is None or seen is None or _flat(raw, space).shape != _flat(seen, space).shape:
        return False
    try:
        normalized = _flat(normalize(raw), space)
    except ValueError:  # the statistics are of single frames
        return False
    # Statistics that were saved at another time than the model are a little off.
    as_normalized, as_raw = (
        np.abs(each - _flat(seen, space)).mean() for each in (normalized, _flat(raw, space))
    )
    return bool(as_normalized > max(2 * as_raw, 0.3))


def compare_inputs(
    model: Any, observations: Any, bounds: spaces.Space | None
) -> Literal["raw", "normalized", "unknown"]:
    """Whether the model was trained on observations like these raw ones, or on standardised ones.

    :param bounds: the space of the raw observations
    """
    space, raw, seen = model.observation_space, model._last_original_obs, model._last_obs
    if raw is not None and seen is not None and _types(raw) != _types(seen):
        return "normalized"
    is_off_policy = isinstance(model, OffPolicyAlgorithm) and raw is not None and seen is not None
    if is_off_policy and _is_rescaling(_flat(raw, space), _flat(seen, space)):
        return "normalized"
    sample = _flat(observations, space)
    lead = raw_lead(input_sizes(model), sample)
    is_impossible = False
    if bounds is not None and seen is not None:
        known = sample if raw is None else np.vstack([sample, _flat(raw, space)])
        # Some environments do not keep to their own bounds.
        is_kept = ~_beyond(bounds, known).any(axis=0)
        is_impossible = bool(_beyond(bounds, _flat(seen, space))[:, is_kept].any())
    # Where load(env=) has erased the last observation, the sizes must decide alone.
    if lead < -(_NORMALIZED_LEAD if seen is not None else _RAW_LEAD) or (is_impossible and lead < _RAW_LEAD):
        return "normalized"
    return "raw" if lead > _RAW_LEAD and not is_impossible else "unknown"


def contradict_bounds(model: Any, observations: Any, bounds: spaces.Space) -> bool:
    """Whether these observations lie far outside the model's space, or its last one far outside theirs."""
    space, seen = model.observation_space, model._last_obs
    is_off = _beyond(space, _flat(observations, space), slack=0.5).any()
    return bool(is_off or (seen is not None and _beyond(bounds, _flat(seen, space), slack=0.5).any()))


def input_sizes(model: Any) -> np.ndarray | None:
    """About the root mean square of each input in the latest updates; None if the file does not tell.

    A first-layer weight's gradient is its bias's times the input, and Adam and RMSprop keep both mean squares.
    """
    policy = getattr(model.policy, "critic", model.policy)
    extractor = getattr(policy, "features_extractor_class", None) or type(
        getattr(policy, "features_extractor", None)
    )
    states = getattr(getattr(policy, "optimizer", None), "state", None)
    # Buffers are the mark of a layer that normalises by itself.
    if not states or extractor not in (FlattenExtractor, CombinedExtractor) or list(policy.buffers()):
        return None
    n_inputs = spaces.flatdim(model.observation_space)
    width = n_inputs + (0 if policy is model.policy else spaces.flatdim(model.action_space))
    parameters, sizes = dict(policy.named_parameters()), []
    for name, weight in parameters.items():
        if name.endswith((".0.weight", "weight_ih_l0")) and weight.shape[1:] == (width,):
            pair = (states.get(each, {}) for each in (weight, parameters.get(name.replace("weight", "bias"))))
            of_weight, of_bias = (state.get("exp_avg_sq", state.get("square_avg")) for state in pair)
            if of_weight is not None and of_bias is not None and of_bias.sum() > 0:
                sizes.append((of_weight.sum(dim=0) / of_bias.sum()).sqrt().numpy(force=True)[:n_inputs])
    # Inputs of both signs cancel in a gradient, so each network's figure is rather too low than too high.
    return np.max(sizes, axis=0) if sizes else None


def raw_lead(sizes: np.ndarray | None, sample: np.ndarray) -> float:
    """How much nearer the sizes are to the sample's than to 1; 0 if there is nothing to go by."""
    varies = np.ptp(sample, axis=0) > 0
    if sizes is None or not varies.any():
        return 0.0
    trained, real = (
        np.log(each.clip(_SMALLEST_SIZE)[varies]) for each in (sizes, np.sqrt((sample**2).mean(axis=0)))
    )
    return float(np.mean(np.abs(trained) - np.abs(trained - real)))


def _is_rescaling(raw: np.ndarray, seen: np.ndarray) -> bool:
    """Whether, over three or more environments, most inputs lie exactly on a line, as two steps' do not."""
    on_a_line = []
    for before, after in zip(raw.T, seen.T, strict=False):
        if len(np.unique(before)) > 2:
            slope, offset = np.polyfit(before, after, 1)
            on_a_line.append(
                np.abs(slope * before + offset - after).max() < 1e-4 * np.ptp(after) and abs(slope - 1) > 1e-3
            )
    return len(on_a_line) > 1 and np.mean(on_a_line) > 0.8


def _flat(batch: Any, space: spaces.Space) -> np.ndarray:
    """(rows, numbers), as the stock extractors lay them out. Only a Box gives numbers that are not 0."""
    if isinstance(space, spaces.Dict):
        return np.hstack([_flat(batch[key], part) for key, part in space.items()])
    if isinstance(space, spaces.Box):
        return batches.flatten(np.asarray(batch, dtype=float))
    return np.zeros((len(batch), spaces.flatdim(space)))


def _beyond(space: spaces.Space, rows: np.ndarray, slack: float = 0.0) -> np.ndarray:
    """Which numbers lie outside the bounds, by more than this share of their width."""
    flat: Any = spaces.flatten_space(space)
    low, high = flat.low.astype(float), flat.high.astype(float)
    margin = 1e-6 + slack * np.nan_to_num(high - low, posinf=0)
    return (rows < low - margin) | (rows > high + margin)


def _types(batch: Any) -> Any:
    return batches.each(lambda array: array.dtype, batch)
