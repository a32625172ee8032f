"""Another RDDQN's weights and optimizer state, with the heads matched by name."""

from __future__ import annotations

import copy
import io
import json
import zipfile
from typing import Any

import torch as th
from stable_baselines3.common.save_util import load_from_zip_file, open_path

from sb3_xrl.decomposition.policies import RDMlpPolicy


def parameters_by_name(policy: RDMlpPolicy, source: Any, device: th.device | str) -> dict[str, Any]:
    """What ``set_parameters`` was given, ready for this policy. A network orders its own weights as it loads them."""
    parameters = dict(source) if isinstance(source, dict) else _read(source, device)
    metadata = getattr(parameters.get("policy"), "_metadata", {})
    components = metadata.get("q_net", {}).get("components", ())
    if "policy.optimizer" in parameters:
        parameters["policy.optimizer"] = optimizer = copy.copy(parameters["policy.optimizer"])
        names = {parameter: name for name, parameter in policy.q_net.named_parameters()}
        stored = (index for group in optimizer["param_groups"] for index in group["params"])
        own = (names.get(p, "") for group in policy.optimizer.param_groups for p in group["params"])
        name_of = dict(zip(stored, own, strict=False))  # torch reports a mismatch

        def moved(index: int, value: Any) -> Any:
            if not isinstance(value, th.Tensor):
                return value
            # A copy, as torch would go on sharing it with the other model, or among all the layers.
            return policy.q_net.in_own_order(name_of.get(index, ""), value, components).clone()

        optimizer["state"] = {
            index: {key: moved(index, value) for key, value in state.items()}
            for index, state in optimizer["state"].items()
        }
    return parameters


def _read(source: Any, device: th.device | str) -> dict[str, Any]:
    """A model file's parameters. The names come from its settings, as not every file has them with the weights."""
    file = open_path(source, "r", suffix="zip")
    file.seek(0)
    content = io.BytesIO(file.read())
    if file is not source:
        file.close()
    parameters: Any = load_from_zip_file(content, load_data=False, device=device)[1]
    with zipfile.ZipFile(content) as archive:
        settings = json.loads(archive.read("data")) if "data" in archive.namelist() else {}
    components = settings.get("policy_kwargs", {}).get("components", ())
    for network in ("q_net", "q_net_target"):
        metadata = getattr(parameters.get("policy"), "_metadata", {})
        metadata.get(network, {}).setdefault("components", components)
    return parameters
