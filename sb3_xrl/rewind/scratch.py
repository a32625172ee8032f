"""What sets a single agent's scratch environments apart from the user's own."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

from gymnasium import wrappers
from stable_baselines3.common.monitor import Monitor

from sb3_xrl.presets import preset_for
from sb3_xrl.rewind.source import EnvSource
from sb3_xrl.utils.wrappers import layers


class ScratchSettings(NamedTuple):
    """They write no files, may be reset at any time, and normalise by frozen statistics.

    :param statistics: those of training, for Gymnasium's ``NormalizeObservation``
    :param is_drawn: whether frames will be asked for
    """

    statistics: Any
    is_drawn: bool = False

    def applied_to(self, source: EnvSource) -> EnvSource:
        return replace(source, edits=(*source.edits, self))

    def give_to(self, env: Any) -> None:
        for layer in layers(env):
            if isinstance(layer, Monitor):
                layer.results_writer, layer.allow_early_resets = None, True
            elif isinstance(layer, wrappers.RecordVideo):
                vars(layer).update(
                    episode_trigger=None, step_trigger=None, recording=False, recorded_frames=[]
                )
            elif isinstance(layer, wrappers.PassiveEnvChecker):  # each copy would check, and warn, again
                vars(layer).update({name: True for name in vars(layer) if name.startswith("checked_")})
        if self.statistics is not None:
            env.set_wrapper_attr("obs_rms", self.statistics)
            env.set_wrapper_attr("update_running_mean", False)
        if not self.is_drawn:
            preset_for(env).stop_drawing(env)
