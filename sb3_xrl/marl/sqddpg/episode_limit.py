"""Training for a number of episodes."""

from stable_baselines3.common.callbacks import BaseCallback
from tqdm.auto import tqdm


class EpisodeLimit(BaseCallback):
    """Stops training once so many episodes have ended, and shows how many have."""

    def __init__(self, n_episodes: int, progress_bar: bool) -> None:
        super().__init__()
        self._left, self._bar = n_episodes, tqdm(total=n_episodes, unit="episode", disable=not progress_bar)

    def _on_step(self) -> bool:
        # SB3 drops the step on which it is stopped, so stop on the one after the last episode's end.
        was_left, ended = self._left, min(self._left, int(self.locals["dones"].sum()))
        self._left -= ended
        self._bar.update(ended)
        return was_left > 0

    def _on_training_end(self) -> None:
        self._bar.close()
        # The environments are a step ahead of the model's last observation: more training must reset them.
        self.model._last_obs = None
