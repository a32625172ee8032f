"""Models whose files survive an interruption."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm

from sb3_xrl.utils.paths import atomic_path


class SavesModelWhole(BaseAlgorithm):
    """Saves as SB3 does, but a kill or a full disk leaves the earlier file whole."""

    def save(self, path: Any, *args: Any, **kwargs: Any) -> None:
        with _destination(path, ".zip") as destination:
            super().save(destination, *args, **kwargs)


class SavesWhole(SavesModelWhole, OffPolicyAlgorithm):
    """The same for the replay buffer too."""

    def save_replay_buffer(self, path: Any) -> None:
        with _destination(path, ".pkl") as destination:
            super().save_replay_buffer(destination)


def uncompiled(policy: Any) -> Any:
    """The policy inside what ``torch.compile`` returned, or any other as it is."""
    return policy._modules.get("_orig_mod", policy)


@contextmanager
def without_compilation(model: Any) -> Iterator[None]:
    """SB3 saves a compiled policy's weights under their plain names, but can load them only into a plain policy."""
    policy, model.policy = model.policy, uncompiled(model.policy)
    try:
        yield
    finally:
        model.policy = policy


def _destination(target: Any, suffix: str) -> AbstractContextManager[Any]:
    """SB3 saves to an open file, or to a path that gets ``suffix`` if it has none."""
    if not isinstance(target, str | os.PathLike):
        return nullcontext(target)
    return atomic_path(target if Path(target).suffix else f"{os.fspath(target)}{suffix}")
