"""Plain uses of the explainer that could end in a plausible, wrong result."""

import threading

import numpy as np
import pytest
from mpe2 import simple_tag_v4
from pettingzoo.classic import tictactoe_v3

from sb3_xrl import ShapleyExplainer
from tests.shapley.brute_force import advance
from tests.shapley.games import GLOVE_VALUES, Lottery, Snapshotting, Workshop, work
from tests.shapley.test_conformance import PREDATORS, chase


@pytest.mark.parametrize("restore", ["capture", "replay"])
@pytest.mark.parametrize("make", [Workshop, lambda: Workshop], ids=["instance", "factory"])
def test_settings_changed_at_any_time_count(make, restore):
    team = ShapleyExplainer(make(), work, 0, restore=restore)
    team.unwrapped.steps = 4
    np.testing.assert_allclose(team.explain_episode().values[0], 4 * GLOVE_VALUES)
    advance(team, work, 1)
    team.unwrapped.steps = 5
    np.testing.assert_allclose(team.explain_episode().values[0], 5 * GLOVE_VALUES)
    team.unwrapped.pay = lambda working: float(working[2])
    advance(team, work, 1)
    np.testing.assert_allclose(team.explain().values, [0, 0, 4])
    np.testing.assert_allclose(team.explain_global(2, states="initial").values, [0, 0, 5])


def test_a_setting_deep_inside_counts_as_if_made_before_wrapping():
    def explain(team):
        return team.explain_global(1, states="initial").values

    early = simple_tag_v4.parallel_env()
    early.unwrapped.world.agents[0].max_speed = 0.1
    team = ShapleyExplainer(simple_tag_v4.parallel_env(), chase, players=PREDATORS)
    advance(team, chase, 2)
    before = explain(team)
    team.unwrapped.world.agents[0].max_speed = 0.1
    np.testing.assert_array_equal(explain(team), explain(ShapleyExplainer(early, chase, players=PREDATORS)))
    assert not np.allclose(explain(team), before)


class Sealed:
    """A generator that the explainer cannot find, as one inside C."""

    def reset(self, seed=None, options=None):
        self.local, self.register = threading.local(), seed
        return super().reset(seed)

    def draw(self):
        self.register = (self.register * 48271 + 1) % (2**31 - 1)
        return self.register / 2**30


class SealedLottery(Sealed, Lottery):
    pass


class SealedSnapshots(Sealed, Snapshotting):
    def get_state(self):
        return super().get_state(), self.register

    def set_state(self, state):
        super().set_state(state[0])
        self.register = state[1]


@pytest.mark.parametrize(("make", "way"), [(SealedLottery, "replay"), (SealedSnapshots, "snapshot")])
def test_state_out_of_sight_is_never_called_exact(make, way):
    team = ShapleyExplainer(make, work, 0)
    advance(team, work, 1)
    for result in (team.explain(), team.explain_episode()):
        assert (result.restore, result.exact) == (way, False)


class KeepsItsSeed(Lottery):
    """As multiwalker does."""

    kept = 0

    def reset(self, seed=None, options=None):
        self.kept = self.kept if seed is None else seed
        return super().reset(self.kept)


@pytest.mark.parametrize(
    ("make", "earlier_seeds"), [(Lottery, []), (Lottery, [5]), (KeepsItsSeed, [5, None])]
)
def test_replay_follows_a_reset_without_a_seed(make, earlier_seeds):
    team = ShapleyExplainer(make, work, 0, restore="replay")
    for seed in earlier_seeds:
        advance(team, work, 2, seed=seed)
    team.reset()
    team.step(dict.fromkeys("abc", 1))
    result = team.explain(budget=256)
    assert (np.abs(result.values - 2 * GLOVE_VALUES) < 4 * result.stderr).all()


def test_opponents_are_not_averaged_to_zero():
    def first_free(agent, observation):
        return int(np.flatnonzero(observation["action_mask"])[0])

    with pytest.raises(ValueError, match=r"rewards cancel.*players=\['player_1'\]"):
        ShapleyExplainer(tictactoe_v3.env(), first_free, "random").explain_episode(budget=8)
    team = ShapleyExplainer(tictactoe_v3.env(), first_free, "random", reward="player_1")
    assert team.explain_episode(budget=8).total[0] == 1
