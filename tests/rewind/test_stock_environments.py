"""A stock environment works as an instance, also after it has played and drawn."""

import importlib

import gymnasium as gym
import numpy as np
import pytest
from mpe2 import simple_spread_v4
from pettingzoo.utils.wrappers import MultiEpisodeEnv

from sb3_xrl import ShapleyExplainer
from sb3_xrl.rewind.pool import EnvPool
from sb3_xrl.rewind.recording import Recording
from sb3_xrl.rewind.rng import code_of
from sb3_xrl.rewind.simulation import simulate
from sb3_xrl.rewind.snapshots import RestoreMethod
from sb3_xrl.rewind.source import EnvSource

STOCK = [
    *("Acrobot-v1", "Taxi-v4", "Blackjack-v1", "LunarLander-v3", "BipedalWalker-v3", "CarRacing-v3"),
    *("highway_env:highway-fast-v0", "minigrid:MiniGrid-DoorKey-5x5-v0", "ale_py:ALE/Breakout-v5"),
    *("mpe2.simple_world_comm_v3", "pettingzoo.sisl.multiwalker_v10", "pettingzoo.sisl.pursuit_v6"),
    *("pettingzoo.butterfly.pistonball_v6", "pettingzoo.butterfly.knights_archers_zombies_v11"),
    *("pettingzoo.butterfly.cooperative_pong_v6", "pettingzoo.classic.connect_four_v3"),
]


def act(stepper, simulation, n_steps):
    for _ in range(n_steps):
        if not simulation.is_over:
            stepper.step({agent: simulation.any_action(agent) for agent in simulation.due})


@pytest.mark.parametrize("name", STOCK)
def test_a_used_instance_returns_to_a_state(name):
    is_module = "-" not in name
    limit = {} if "classic" in name else {"max_cycles": 3}
    env = (
        importlib.import_module(name).env(render_mode="rgb_array", **limit)
        if is_module
        else gym.make(name, render_mode="rgb_array")
    )
    live = simulate(env)
    live.reset(5, None)
    act(live, live, 6 + 100 * is_module)
    if is_module:  # a whole episode leaves other traces than its start does
        while env.agents:
            env.step(None)
    env.render()
    pool = EnvPool(EnvSource.of(env), code_of(env))
    with pool.isolated():
        recording = Recording.begin(pool, 1)
        first, state = recording.simulation.observations, recording.state(RestoreMethod("replay"))
        act(recording, recording.simulation, 4)
        recording.verify([state])
        np.testing.assert_equal(pool.restore(state, 0).simulation.observations, first)


def go_right(agent, observation):
    return 2


def test_an_aec_episode_lasts_until_no_agent_is_left():
    def make():
        return MultiEpisodeEnv(simple_spread_v4.env(N=2, max_cycles=3), 2)

    env, earned = make(), []
    env.reset(seed=0)
    for _ in env.agent_iter():
        env.step(None if any(env.last()[2:4]) else 2)
        earned.append(sum(env.rewards.values()) / 2)
    team = ShapleyExplainer(make(), go_right, absent=0)
    team.reset(seed=0)
    assert np.count_nonzero(earned) == 6
    assert team.explain(budget=16).total == pytest.approx(sum(earned))


def test_an_aec_episode_may_last_max_steps_and_is_over_after_its_last_move():
    team = ShapleyExplainer(simple_spread_v4.env(N=2, max_cycles=3), go_right, max_steps=3)
    assert len(team.explain_episode().values) == 6
    team.reset(seed=0)
    for _ in range(6):
        team.step(2)
    with pytest.raises(RuntimeError, match="over"):
        team.explain()
