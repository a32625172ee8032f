"""Plain uses of the explainer that could end in a plausible, wrong result."""

import _random
import ctypes
import dataclasses
import os
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest
from mpe2 import simple_tag_v4
from pettingzoo.classic import tictactoe_v3
from pettingzoo.utils import BaseParallelWrapper

from sb3_xrl import ShapleyExplainer
from tests.shapley.brute_force import advance
from tests.shapley.games import GLOVE_VALUES, Lottery, Snapshotting, Workshop, work
from tests.shapley.test_conformance import PREDATORS, chase
from tests.shapley.test_faults import ROOT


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


@dataclasses.dataclass(frozen=True)
class Rate:
    factor: float = 1


class Payroll(Workshop):
    def __init__(self):
        super().__init__(steps=1)
        self.table, self.large, self.unpaid, self.taxes = np.ones((2, 3)), np.ones(10**5), set(), {"a": 0}
        self.wages, self.rates = self.table[1], [Rate(), Rate(3), Rate(5)]
        self.rate, self.hours = self.rates[0], np.zeros(3)

    def earn(self, working):
        self.hours += 1  # a trace, which reset does not clear
        paid = self.wages * self.large[:3] * [agent not in self.unpaid for agent in "abc"] * self.hours
        return working @ paid * self.rate.factor * self.rates[0].factor * (1 - self.taxes.get("a", 0.5))


@pytest.mark.parametrize("make", [Payroll, lambda: Payroll], ids=["instance", "factory"])
@pytest.mark.parametrize("is_used", [False, True])
@pytest.mark.parametrize(
    ("edit", "values"),
    [
        ("env.table[1, 0] = 7", [7, 1, 1]),
        ("env.large[1] = 7", [1, 7, 1]),
        ("env.unpaid.add('c')", [1, 1, 0]),
        ("del env.taxes['a']", [0.5] * 3),
        ("env.rate = Rate(2)", [2] * 3),
        ("env.rate = env.rates[2]", [5] * 3),
        ("env.rates.pop(0)", [3] * 3),
    ],
)
def test_a_new_episode_is_the_one_that_the_edited_environment_would_play(make, is_used, edit, values):
    team = ShapleyExplainer(make(), work, 0)
    if is_used:
        advance(team, work)
    exec(edit, {"env": team.unwrapped, "Rate": Rate})
    for hours in (1 + is_used, 2 + is_used):
        np.testing.assert_allclose(team.explain_episode().values, [np.multiply(values, hours)])
        assert advance(team, work)[0]["a"] == pytest.approx(sum(values) * hours)


def test_an_edit_that_cannot_be_copied_is_refused():
    team = ShapleyExplainer(Workshop(), work, 0)
    team.reset()
    team.unwrapped.source = threading.local()
    with pytest.raises(ValueError, match=r"cannot be copied.*'source'"):
        team.explain_episode()


class Compiled(Lottery):
    """Its generator is CPython's Mersenne Twister without the Python class around it."""

    def reset(self, seed=None, options=None):
        self.twister = _random.Random(seed)
        return super().reset(seed)

    def draw(self):
        return 2 * self.twister.random()


class InLibc(Lottery):
    """It can be copied, generator and all."""

    def reset(self, seed=None, options=None):
        self.register = ctypes.c_uint(seed)
        return super().reset(seed)

    def draw(self):
        return ctypes.CDLL(None).rand_r(ctypes.byref(self.register)) / 2**30


@pytest.mark.parametrize("make", [Compiled, InLibc])
def test_a_generator_inside_c_is_refused_without_the_reseed_hook(make):
    team = ShapleyExplainer(make(), work, 0)
    advance(team, work, 1)
    for explain in (team.explain, team.explain_episode):
        with pytest.raises(ValueError, match=r"reseed\(seed\) method"):
            explain()
    overall = team.explain_global(30, states="initial")
    assert (np.abs(overall.values - 3 * GLOVE_VALUES) < 3 * overall.stderr).all()


def test_the_reseed_hook_averages_over_a_generator_inside_c():
    class Reseeding(Compiled):
        def reseed(self, seed):
            self.twister.seed(seed)

    result = ShapleyExplainer(Reseeding(steps=1), work, 0).explain_episode(budget=256)
    assert (np.abs(result.values - GLOVE_VALUES) < 3 * result.stderr).all()


def test_state_inside_c_is_accepted_if_the_seed_decides_nothing_or_the_user_vouches_for_it():
    class Counting(Workshop):
        def reset(self, seed=None, options=None):
            self.rate = ctypes.c_double(1 + seed * (options or {}).get("by_seed", 0))
            return super().reset(seed)

        def earn(self, working):
            self.rate.value *= 2
            return self.pay(working) * self.rate.value

    team = ShapleyExplainer(Counting(steps=1), work, 0)
    np.testing.assert_allclose(team.explain_episode().values, [2 * GLOVE_VALUES])
    with pytest.raises(ValueError, match="reseed = None"):
        team.explain_episode(options={"by_seed": 1})
    team.unwrapped.reseed = None
    np.testing.assert_allclose(
        team.explain_episode(seed=1, options={"by_seed": 1}).values, [4 * GLOVE_VALUES]
    )


def test_unseeded_chance_that_the_real_episode_never_meets_is_not_called_exact():
    def pay(working):
        return 1.0 if working.all() else np.random.default_rng().random()

    with pytest.raises(ValueError, match="played again"):
        ShapleyExplainer(Workshop(pay), work, 0).explain_episode()


def test_a_known_no_op_is_used_only_if_the_wrappers_pass_it_on():
    class Resting(Workshop):
        noop_action = 0

    class Passing(BaseParallelWrapper):
        def step(self, actions):
            return self.env.step(dict(actions))

    class Flipping(BaseParallelWrapper):
        def step(self, actions):
            return self.env.step({agent: 1 - action for agent, action in actions.items()})

    np.testing.assert_allclose(
        ShapleyExplainer(Passing(Resting()), work).explain_episode().values[2], GLOVE_VALUES
    )
    with pytest.raises(ValueError, match="will not guess"):
        ShapleyExplainer(Flipping(Resting()), work)


def test_a_process_can_still_be_terminated_after_drawing_frames():
    script = """if True:
        import os, signal, pygame
        from sb3_xrl import ShapleyExplainer
        from tests.shapley.games import Workshop, work

        class Drawn(Workshop):
            render_mode = "rgb_array"

            def render(self):
                pygame.init()
                return [[[0, 0, 0]]]

        ShapleyExplainer(Drawn(), work, 0).explain_episode(frames=True)
        os.kill(os.getpid(), signal.SIGTERM)
    """
    variables = {name: value for name, value in os.environ.items() if name != "SDL_NO_SIGNAL_HANDLERS"}
    assert (
        subprocess.run([sys.executable, "-c", script], env=variables, cwd=ROOT).returncode == -signal.SIGTERM
    )


class Sealed:
    """It cannot be copied, and its generator is a plain number."""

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


class Duel(Workshop):
    """Whoever works alone takes a point from the other, so two who work draw."""

    stake = 0

    def step(self, actions):
        observations, _, *rest = super().step(actions)
        lead = actions["a"] - actions["b"]
        return observations, {"a": self.stake + lead, "b": self.stake - lead}, *rest


@pytest.mark.parametrize("stake", [0, 0.5])
def test_opponents_who_draw_are_not_averaged_to_zero(stake):
    env = Duel(sum, "ab")
    env.stake = stake
    team = ShapleyExplainer(env, work, 0)
    team.reset()
    for explain in (team.explain_episode, team.explain_global, *([] if stake else [team.explain])):
        with pytest.raises(ValueError, match="rewards cancel"):
            explain()
    np.testing.assert_allclose(
        ShapleyExplainer(env, work, 0, reward="a").explain_episode().values[0], [3, -3]
    )


def test_opponents_are_not_averaged_to_zero():
    def first_free(agent, observation):
        return int(np.flatnonzero(observation["action_mask"])[0])

    side = ShapleyExplainer(tictactoe_v3.env(), first_free, "random").explain_episode(budget=8)
    assert (side.players, side.total[0]) == (("player_1",), 1)
    team = ShapleyExplainer(tictactoe_v3.env(), first_free, "random", reward="player_1")
    assert team.explain_episode(budget=8).total[0] == 1
