"""Training for a number of episodes."""

from stable_baselines3.common.callbacks import BaseCallback
from tqdm.auto import tqdm


class EpisodeLimit(BaseCallback):
    """Stops training once so many episodes have ended, and shows how many have."""

    def __init__(self, n_episodes: int, progress_bar: bool) -> None:
        super().__init__()
        self._left, self._bar = n_episodes, tqdm(total=n_episodes, unit="episode", disable=not progress_bar)

    def _on_step(self) -> bool:
        ended = min(self._left, int(self.locals["dones"].sum()))
        self._left -= ended
        self._bar.update(ended)
        return self._left > 0

    def _on_training_end(self) -> None:
        self._bar.close()
