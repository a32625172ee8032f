"""The episode that the user is stepping, with what the team's policies remember of it."""

from __future__ import annotations

from typing import Any

from sb3_xrl.rewind.live import LiveRecording
from sb3_xrl.rewind.pool import EnvPool
from sb3_xrl.rewind.simulation import copy_data, simulate
from sb3_xrl.rollouts.actors import Memory
from sb3_xrl.shapley.team import Team


class LiveEpisode:
    """Steps the user's environment just as the user would have. ``recording`` is None before the first reset."""

    def __init__(self, env: Any, team: Team, pool: EnvPool) -> None:
        self.simulation, self._team, self._pool = simulate(env), team, pool
        self.recording: LiveRecording | None = None
        self.observed: dict[int, Any] = {}

    @property
    def options(self) -> dict | None:
        return self.recording.start.options if self.recording else None

    def reset(self, seed: int | None, options: dict | None) -> Any:
        self.recording = LiveRecording(self._pool, self.simulation, seed, options, self.recording)
        self.memory = self._team.first_memory()
        self._keep_observations()
        return self.recording.outcome

    def step(self, actions: dict[Any, Any]) -> Any:
        if self.recording is None:
            raise RuntimeError("Call reset() on the ShapleyExplainer before step().")
        memory = self._remembering()
        outcome = self.recording.step(
            {self.simulation.numbers[agent]: each for agent, each in actions.items()}
        )
        self.memory = memory
        self._keep_observations()
        return outcome

    def _remembering(self) -> Memory:
        """The policies' memory once they have seen the current observations."""
        if memory := copy_data(self.memory):
            self._team.remember(self.simulation, memory, self._pool.global_rngs)
        return memory

    def _keep_observations(self) -> None:
        # The user is handed the originals, and may write into them.
        simulation = self.simulation
        self.observed = simulation.observations
        simulation.observations, simulation.masks = copy_data(self.observed), copy_data(simulation.masks)
