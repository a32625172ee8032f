"""Each way of returning to a state, and what happens when it cannot be trusted."""

import gc
import os
import threading

import numpy as np
import pytest
import supersuit
from gymnasium.utils import EzPickle

from sb3_xrl import ShapleyExplainer
from sb3_xrl.rewind.capture import Capture
from tests.shapley.brute_force import advance
from tests.shapley.games import GLOVE_VALUES, BatchMine, Lottery, Mine, Snapshotting, Workshop, gloves, work


def at_step_one(env, policy=work, **arguments):
    team = ShapleyExplainer(env, policy, 0, **arguments)
    advance(team, policy, 1)
    return team


def assert_near(result, truth):
    assert (np.abs(result.values - truth) < 4 * result.stderr).all()


def test_own_snapshots_are_used_under_wrappers_that_have_state():
    def second_step_only(agent, observation):
        return int(observation.tolist() == [0, 0, 1])

    result = at_step_one(supersuit.frame_stack_v1(Snapshotting(), 3), second_step_only).explain()
    assert result.restore == "snapshot"
    assert_near(result, GLOVE_VALUES)


@pytest.mark.parametrize("is_random", [False, True])
def test_a_batch_gives_what_single_environments_do(is_random):
    batch = ShapleyExplainer(BatchMine(is_random), work).explain_episode()
    assert (batch.restore, batch.exact) == ("batch", not is_random)
    truth = np.outer([3, 2, 1], GLOVE_VALUES + Mine.WAGES)
    assert (np.abs(batch.values - truth) <= 4 * batch.stderr + 1e-12).all()
    live = at_step_one(BatchMine(is_random)).explain()
    assert live.restore == "batch"
    np.testing.assert_allclose(live.values, batch.values[1])


def test_a_batch_that_differs_from_its_environment_is_not_used():
    class Drifting(BatchMine):
        def make_batch(self, states, rngs, absent):
            return super().make_batch(states, rngs, absent | [False, True, False])

    with pytest.warns(UserWarning, match="batch methods are not used"):
        result = ShapleyExplainer(Drifting(), work).explain_episode()
    assert result.restore == "snapshot"
    np.testing.assert_allclose(result.values[-1], GLOVE_VALUES + Mine.WAGES)


class SwapsComponents(BatchMine):
    def make_batch(self, states, rngs, absent):
        batch = super().make_batch(states, rngs, absent)
        step = batch.step
        batch.step = lambda actions: ((outcome := step(actions))[0][..., ::-1], outcome[1])
        return batch


class MustWork(BatchMine):
    def reset(self, seed=None, options=None):
        observations, infos = super().reset(seed)
        return observations, infos | {"a": {"action_mask": np.array([0, 1], np.int8)}}


@pytest.mark.parametrize(
    ("make", "idle", "gloves", "wages"),
    [(SwapsComponents, 0, GLOVE_VALUES, Mine.WAGES), (MustWork, "random", [0, 3, 3], [0, -2, 0])],
)
def test_a_batch_with_other_components_or_no_masks_is_not_used(make, idle, gloves, wages):
    team = ShapleyExplainer(make(steps=1), work, {"a": idle, "b": 0, "c": 0})
    with pytest.warns(UserWarning, match="batch methods are not used"):
        result = team.explain_episode(budget=32)
    np.testing.assert_allclose(result.component_values[0].T, [gloves, wages])


class Forgetful(Workshop):
    """Its snapshot is wrong in one state alone, and that shows only at the episode's last step."""

    def __init__(self):
        super().__init__(steps=24)
        self.bonus = 1

    def get_state(self):
        return self.time, self.agents[:], 1 + (self.time == 19)

    def set_state(self, state):
        self.time, self.agents, self.bonus = state

    def earn(self, working):
        return gloves(working) * self.bonus * (self.time == 23)


@pytest.mark.filterwarnings("ignore:The environment's snapshot")
def test_restores_are_verified_all_along():
    team = ShapleyExplainer(Forgetful(), work, 0)
    result = team.explain_episode()
    assert result.restore == "capture"
    np.testing.assert_allclose(result.values, np.tile(GLOVE_VALUES, (24, 1)))
    for step, way in ((18, "snapshot"), (19, "capture")):
        advance(team, work, step)
        assert team.explain().restore == way


class Priced(BatchMine):
    """Its snapshots leave out the wages, which stay the same during an episode."""

    def reset(self, seed=None, options=None):
        self.WAGES = Mine.WAGES * (options or {}).get("price", 1)
        return super().reset(seed)


@pytest.mark.filterwarnings("ignore:The environment's")
@pytest.mark.parametrize("restore", ["batch", "snapshot"])
def test_the_live_state_is_not_checked_against_its_own_snapshot(restore):
    team = ShapleyExplainer(Priced(steps=1), work, restore=restore)
    team.reset(seed=0)
    assert team.explain().restore == restore
    team.reset(seed=0, options={"price": 3})
    np.testing.assert_allclose(team.explain().values, GLOVE_VALUES + 3 * Mine.WAGES)


@pytest.mark.filterwarnings("ignore:The environment's")
@pytest.mark.parametrize("restore", ["batch", "replay"])
def test_a_change_during_the_episode_that_a_reset_would_undo_is_not_lost(restore):
    team = ShapleyExplainer(Priced(steps=1), work, restore=restore)
    team.reset(seed=0)
    team.unwrapped.WAGES = 3 * Mine.WAGES
    with pytest.raises(RuntimeError, match="only through reset and step"):
        team.explain()


def test_snapshots_serve_an_episode_that_cannot_be_replayed():
    class Unseeded(Snapshotting):
        def reset(self, seed=None, options=None):
            self.np_random = np.random.default_rng(seed)
            return super().reset(seed)

    team = ShapleyExplainer(Unseeded(), work, 0)
    team.reset()
    assert team.explain(budget=16).restore == "snapshot"


WORLDS = {}


class Remote(Workshop):
    """Keeps its clock behind a handle, as a binding to a C library would."""

    def __init__(self):
        super().__init__()
        self.handle = len(WORLDS)
        WORLDS[self.handle] = 0

    time = property(lambda self: WORLDS[self.handle], lambda self, time: WORLDS.update({self.handle: time}))


def test_copies_that_share_state_are_found_out_before_they_touch_the_live_episode():
    team = at_step_one(Remote)
    result = team.explain()
    assert (result.restore, team.unwrapped.time) == ("replay", 1)
    np.testing.assert_allclose(result.values, 2 * GLOVE_VALUES)


def test_replay_averages_over_futures():
    class Sealed(Lottery):
        def reset(self, seed=None, options=None):
            self.local = threading.local()
            return super().reset(seed)

    result = at_step_one(Sealed()).explain()
    assert (result.restore, result.exact) == ("replay", False)
    assert_near(result, 2 * GLOVE_VALUES)


def test_an_environment_that_cannot_be_copied_is_rebuilt_or_needs_a_factory():
    class Sealed(Workshop):
        def __init__(self, steps):
            super().__init__(steps=steps)
            self.local = threading.local()

    class Rebuildable(Sealed, EzPickle):
        def __init__(self, steps):
            Sealed.__init__(self, steps)
            EzPickle.__init__(self, steps)

    with pytest.raises(ValueError, match="Pass a function that makes"):
        ShapleyExplainer(Sealed(2), work, 0)
    for env in (Rebuildable(2), lambda: Sealed(2)):
        np.testing.assert_allclose(at_step_one(env).explain().values, GLOVE_VALUES)
    longer = Rebuildable(2)
    longer.steps = 4
    np.testing.assert_allclose(at_step_one(longer).explain().values, 3 * GLOVE_VALUES)


def test_an_environment_that_must_be_rebuilt_gets_its_changes_or_is_refused():
    class Rebuildable(Workshop, EzPickle):
        def __init__(self):
            Workshop.__init__(self, steps=1)
            EzPickle.__init__(self)
            self.local, self.worth, self.bonus = threading.local(), np.ones(3), None

        def earn(self, working):
            return working @ (self.worth + (self.bonus or 0))

    env = Rebuildable()
    env.worth[0], env.bonus = 5, [0, 0, 2]
    np.testing.assert_allclose(ShapleyExplainer(env, work, 0).explain_episode().values, [[5, 1, 3]])
    env.bonus = memoryview(b"abc")
    with pytest.raises(ValueError, match=r"differs from it in 'bonus'\. Pass a function"):
        ShapleyExplainer(env, work, 0)


def test_a_function_that_returns_the_live_environment_is_refused():
    env = Workshop()
    with pytest.raises(ValueError, match="a new one each time"):
        ShapleyExplainer(lambda: env, work, 0)


def test_an_environment_that_nothing_reproduces_is_refused():
    class Unseedable(Lottery):
        def draw(self):
            return float(int.from_bytes(os.urandom(4)))

    team = at_step_one(Unseedable())
    for explain in (team.explain, team.explain_episode):
        with pytest.raises(
            RuntimeError, match=r"By capture.*By replay.*Implement get_state\(\) and set_state"
        ):
            explain()


class Visible(Workshop):
    def state(self):
        return np.array([self.time])


@pytest.mark.parametrize("make", [Workshop, Visible])
def test_a_state_changed_from_outside_is_refused(make):
    team = at_step_one(make())
    team.unwrapped.time = 0
    with pytest.raises(RuntimeError, match="only through reset and step"):
        team.explain()


@pytest.mark.filterwarnings("ignore:The environment's snapshot")
def test_methods_of_the_same_name_that_mean_something_else_do_no_harm():
    class Unrelated(Workshop):
        def get_state(self, agent):
            return self.time

        def set_state(self, agent, state):
            raise AssertionError

    assert at_step_one(Unrelated()).explain().restore == "capture"


def test_the_reseed_hook_reaches_a_hidden_generator():
    class Hidden(Lottery):
        def reset(self, seed=None, options=None):
            self.reseed(seed)
            return super().reset(seed)

        def reseed(self, seed):
            self.register = seed

        def draw(self):
            self.register = (self.register * 48271 + 1) % (2**31 - 1)
            return self.register / 2**30

    result = at_step_one(Hidden()).explain()
    assert not result.exact
    assert_near(result, 2 * GLOVE_VALUES)


def test_a_capture_keeps_views_closures_and_slots():
    class Slotted:
        __slots__ = ("count",)

        def __getstate__(self):
            return None

    env = Workshop()
    env.table, env.slotted = np.zeros((2, 3)), Slotted()
    env.column, env.slotted.count = env.table[::-1, 1], 7
    env.read = lambda: env.table.sum()
    twin = Capture(env).restore()[0]
    twin.column[0] = 5
    assert (twin.table[1, 1], twin.read(), twin.slotted.count, env.read()) == (5, 5, 7, 0)


def test_rollouts_leave_no_environments_behind():
    team = at_step_one(Lottery())

    def leftovers(budget):
        before = sum(type(obj) is Lottery for obj in gc.get_objects())
        team.explain(budget=budget)
        return sum(type(obj) is Lottery for obj in gc.get_objects()) - before

    assert leftovers(2000) < 50
