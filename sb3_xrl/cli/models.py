"""Load a saved model, recognising its algorithm from the file."""

from __future__ import annotations

import zipfile
from pathlib import Path
from typing import Any

from stable_baselines3.common.save_util import json_to_data

from sb3_xrl.agents.agent import load_to_act
from sb3_xrl.agents.extras import require

# The attributes that only an algorithm saves; the first match counts.
_SIGNATURES = (
    ({"_explained_zip"}, "sb3_xrl", "DecomposedCritic"),
    ({"n_orders"}, "sb3_xrl", "SQDDPG"),
    ({"bootstrap", "exploration_rate"}, "sb3_xrl", "RDDQN"),
    ({"n_quantiles", "exploration_rate"}, "sb3_contrib", "QRDQN"),
    ({"exploration_rate"}, "stable_baselines3", "DQN"),
    ({"top_quantiles_to_drop_per_net"}, "sb3_contrib", "TQC"),
    ({"target_entropy", "policy_delay"}, "sb3_contrib", "CrossQ"),
    ({"target_entropy"}, "stable_baselines3", "SAC"),
    ({"policy_delay"}, "stable_baselines3", "TD3"),  # also DDPG, which is TD3 with other settings
    ({"n_delta"}, "sb3_contrib", "ARS"),
    ({"cg_max_steps"}, "sb3_contrib", "TRPO"),
    ({"MaskableActorCriticPolicy"}, "sb3_contrib", "MaskablePPO"),
    ({"RecurrentActorCriticPolicy"}, "sb3_contrib", "RecurrentPPO"),
    ({"clip_range"}, "stable_baselines3", "PPO"),
    ({"vf_coef"}, "stable_baselines3", "A2C"),
)
# Only training needs these, and pickled functions do not survive a change of Python version.
_TRAINING_ONLY = {"learning_rate": 0.0, "lr_schedule": None, "clip_range": 0.0, "exploration_schedule": None}


def load_model(path: Path) -> Any:
    """The model in an SB3 zip, ready to act."""
    if not path.exists() and (zipped := path.with_name(f"{path.name}.zip")).exists():
        path = zipped
    try:
        with zipfile.ZipFile(path) as archive:
            text = archive.read("data").decode()
    except (zipfile.BadZipFile, KeyError) as error:
        raise ValueError(
            f"{path} is damaged, or is not a zip written by a model's save() ({error})."
        ) from error
    if "sb3_contrib." in text:
        require("sb3_contrib")
    data = json_to_data(text, _TRAINING_ONLY)
    return load_to_act(_algorithm(data, path), path, custom_objects=_TRAINING_ONLY)


def _algorithm(data: dict[str, Any], path: Path) -> Any:
    # Two kinds of PPO differ from it by their policy alone.
    marks = {*data, *(kind.__name__ for kind in data.get("policy_class", object).__mro__)}
    for attributes, package, name in _SIGNATURES:
        if attributes <= marks:
            return getattr(require(package), name)
    raise ValueError(
        f"{path} is from an algorithm that sb3-xrl does not know. Load it in Python and call summarize()."
    )
