"""lbforaging, rware, highway-env, MOMAland, Hanabi and MAgent2, against brute force on their own interfaces."""

import copy
import functools

import gymnasium as gym
import highway_env  # noqa: F401
import numpy as np
import pettingzoo
import pytest
from lbforaging.foraging import ForagingEnv
from magent2.environments import battle_v4, combined_arms_v6, tiger_deer_v4
from momaland.envs.beach import mobeach_v0
from momaland.envs.item_gathering import moitem_gathering_v0
from rware.warehouse import Direction

from sb3_xrl import ShapleyExplainer, train_team
from sb3_xrl.presets import preset_for
from tests.shapley.brute_force import advance, brute_force, hashing_policy
from tests.shapley.games import by_permutations

pytestmark = pytest.mark.filterwarnings("ignore:.*The reward returned by")
ROAD = {
    "controlled_vehicles": 2,
    "vehicles_count": 2,
    "duration": 3,
    "simulation_frequency": 2,
    "observation": {"type": "MultiAgentObservation", "observation_config": {"type": "Kinematics"}},
    "action": {"type": "MultiAgentAction", "action_config": {"type": "DiscreteMetaAction"}},
}


def foraging():
    return gym.make("Foraging-5x5-2p-1f-coop-v3", max_episode_steps=8)


def forage(agent, seen):
    """Walk up to the food, and load it."""
    rows, columns = seen[0] - seen[3], seen[1] - seen[4]
    if abs(rows) + abs(columns) == 1:
        return 5
    return (2 if rows > 0 else 1) if abs(rows) >= abs(columns) else (4 if columns > 0 else 3)


class NearDelivery(gym.Wrapper):
    """rware, with the first robot two steps from a goal under a shelf that is wanted."""

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        core = self.unwrapped
        (x, y), robot, shelf = core.goals[0], core.agents[0], core.request_queue[0]
        robot.x, robot.y, robot.dir, robot.carrying_shelf, shelf.x, shelf.y = (
            x,
            y - 2,
            Direction.DOWN,
            shelf,
            x,
            y - 2,
        )
        core._recalc_grid()
        return tuple(map(core._make_obs, core.agents)), {}


def tuple_brute_force(make, policy, no_op, at, seed):
    def payoff(coalition):
        env, total, step, is_over = make(), 0.0, 0, False
        observations, _ = env.reset(seed=seed)
        while not is_over:
            actions = [
                policy(f"agent_{i}", seen) if step < at or i in coalition else no_op
                for i, seen in enumerate(observations)
            ]
            observations, reward, terminated, truncated, _ = env.step(tuple(actions))
            total, step, is_over = total + np.mean(reward) * (step >= at), step + 1, terminated or truncated
        return total

    return by_permutations(payoff, 2)


@pytest.mark.parametrize(
    ("make", "policy", "no_op"),
    [
        pytest.param(foraging, forage, 0, id="lbforaging"),
        pytest.param(
            lambda: NearDelivery(gym.make("rware-tiny-2ag-v2", max_steps=3)), lambda *_: 1, 0, id="rware"
        ),
        pytest.param(
            lambda: gym.make("highway-v0", config=ROAD),
            lambda _, seen: 3 + (seen[0, 3] > 0.3),
            1,
            id="highway",
        ),
    ],
)
def test_a_tuple_of_agents_equals_brute_force_and_trains(make, policy, no_op):
    expected = tuple_brute_force(make, policy, no_op, 1, seed=2)
    assert expected.any()
    team = ShapleyExplainer(make(), policy)
    advance(team, policy, 1, seed=2)
    np.testing.assert_allclose(team.explain(budget=16).values, expected, atol=1e-9)
    model = train_team(make, 8, n_envs=1, n_steps=4, batch_size=8, n_epochs=1, seed=0)
    assert ShapleyExplainer(make, model).explain_episode(steps=[0], budget=16).players == (
        "agent_0",
        "agent_1",
    )


def test_a_tuple_environment_is_left_as_it_was_and_its_edits_count():
    env = foraging()
    team = ShapleyExplainer(env, forage)
    assert team.explain_episode(seed=2, steps=[0]).pairs() == [("agent_0", "agent_1", 0.5, 0)]
    assert not env.unwrapped.field.any()
    env.unwrapped._max_episode_steps = 1
    assert not team.explain_episode(seed=2).values.any()
    assert isinstance(team.unwrapped, ForagingEnv)


def test_what_is_no_team_or_lacks_frames_or_a_known_no_op_is_refused():
    with pytest.raises(TypeError, match="is no team"):
        train_team(gym.make("CartPole-v1"), 8)
    with pytest.raises(ValueError, match="only into a window"):
        ShapleyExplainer(
            gym.make("rware-tiny-2ag-v2", max_steps=2, render_mode="rgb_array"), lambda *_: 1
        ).summarize()
    config = copy.deepcopy(ROAD)
    config["action"]["action_config"]["type"] = "DiscreteAction"
    with pytest.raises(ValueError, match="will not guess"):
        ShapleyExplainer(gym.make("highway-v0", config=config), forage)


class Scalar(pettingzoo.utils.BaseParallelWrapper):
    def __init__(self, env, weights):
        super().__init__(env)
        self.weights = weights

    def step(self, actions):
        observations, rewards, *rest = self.env.step(actions)
        return observations, {agent: float(self.weights @ each) for agent, each in rewards.items()}, *rest


BEACH = {
    "num_agents": 4,
    "type_distribution": (0.5, 0.5),
    "num_timesteps": 3,
    "sections": 2,
    "position_distribution": (0.5, 0.5),
}


@pytest.mark.parametrize("form", ["parallel_env", "env"])
def test_a_vector_reward_becomes_weighted_components(form):
    policy, weights = hashing_policy(3), {"capacity": 2.0, "mixture": -0.5}
    expected = np.column_stack(
        [
            brute_force(lambda row=row: Scalar(mobeach_v0.parallel_env(**BEACH), row), policy, 1, 0, seed=1)
            for row in np.eye(2)
        ]
    )
    assert expected.any(axis=0).all()
    team = ShapleyExplainer(getattr(mobeach_v0, form)(**BEACH), policy)
    plain = team.explain_episode(steps=[0], seed=1)
    assert plain.components == ("objective_0", "objective_1")
    np.testing.assert_allclose(plain.component_values[0], expected, atol=1e-6)
    team.unwrapped.objective_weights = weights
    team.reset(seed=1)
    weighted = team.explain()
    assert weighted.components == tuple(weights)
    np.testing.assert_allclose(weighted.values, expected @ list(weights.values()), atol=1e-6)
    team.unwrapped.objective_weights = [1]
    with pytest.raises(ValueError, match="2 objectives"):
        team.explain_episode()


def test_momalands_no_ops_move_nobody():
    for env, place in [
        (mobeach_v0.parallel_env(**BEACH), "_state"),
        (moitem_gathering_v0.parallel_env(), "agent_positions"),
    ]:
        env.reset(seed=0)
        before = copy.deepcopy(getattr(env.unwrapped, place))
        env.step(dict.fromkeys(env.agents, preset_for(env).no_op))
        np.testing.assert_array_equal(getattr(env.unwrapped, place), before)


def test_hanabis_values_average_over_the_cards_to_come():
    make = functools.partial(
        pettingzoo.make, "aec", "classic/hanabi-v5", colors=2, ranks=3, hand_size=2, max_life_tokens=8
    )

    def legal(place):
        return lambda agent, seen: int(np.flatnonzero(seen["action_mask"])[place])

    def play_first(agent, seen):
        return 2 if seen["action_mask"][2] else legal(0)(agent, seen)

    def deal(env, luck):
        env.unwrapped.hanabi_env.np_random = np.random.default_rng(luck)

    futures = [
        brute_force(make, play_first, legal(-1), 0, seed=4, on_arrival=functools.partial(deal, luck=luck))
        for luck in range(40)
    ]
    team = ShapleyExplainer(make(), play_first, legal(-1))
    team.reset(seed=4)
    result = team.explain(budget=160)
    assert np.std(futures, axis=0).min() > 0.2
    error = np.hypot(result.stderr, np.std(futures, axis=0) / 40**0.5)
    assert (np.abs(result.values - np.mean(futures, axis=0)) <= 2.5 * error).all()
    assert (result.stderr < 0.2).all()


def test_hanabi_is_drawn_for_frames_and_never_in_a_rollout(monkeypatch):
    env = pettingzoo.make("aec", "classic/hanabi-v5", colors=2, ranks=2, hand_size=2, render_mode="rgb_array")
    drawn = []
    monkeypatch.setattr(type(env.unwrapped), "_render_gui", lambda *_: drawn.append(1) or np.zeros((4, 4, 3)))
    result = ShapleyExplainer(env, hashing_policy(0), "random").explain_episode(
        steps=[0], budget=16, frames=True
    )
    assert len(result.frames) <= len(drawn) < result.n_steps / 5


@pytest.mark.parametrize(("module", "size"), [(battle_v4, 12), (combined_arms_v6, 16), (tiger_deer_v4, 10)])
def test_magent2s_no_op_neither_moves_nor_attacks(module, size):
    env = module.parallel_env(map_size=size)
    env.reset(seed=0)
    no_ops = {agent: preset_for(env).no_op(env, agent) for agent in env.agents}
    env.step(no_ops)  # in the first step, MAgent2 gives every group the first one's actions
    before = [env.env.get_pos(handle).copy() for handle in env.handles]
    rewards = env.step(no_ops)[1]
    assert all(
        (env.env.get_pos(handle) == places).all() for handle, places in zip(env.handles, before, strict=True)
    )
    assert min(rewards.values()) > -0.02


def test_magent2s_rollouts_reseed_its_compiled_generator():
    make = functools.partial(battle_v4.parallel_env, map_size=12, max_cycles=12)

    def duel(agent, seen):
        """Walk up and trade blows. The generator decides whose last one lands first."""
        enemies = np.argwhere(seen[5:8, 5:8, 3])
        if not len(enemies):
            return 8 if agent.startswith("red") else 5
        place = 3 * enemies[0][0] + enemies[0][1]
        return int(13 + place - (place > 4))

    red = ["red_0", "red_1"]
    futures = [
        brute_force(make, duel, 6, 1, red, seed=0, on_arrival=lambda env, luck=luck: env.seed(luck))
        for luck in range(1, 2**31, 2**26)
    ]
    team = ShapleyExplainer(make(), duel)
    advance(team, duel, 1)
    result = team.explain(budget=96)
    assert (result.players, result.restore) == (tuple(red), "replay")
    assert np.std(futures, axis=0).min() > 0.5
    error = np.hypot(result.stderr, np.std(futures, axis=0) / len(futures) ** 0.5)
    assert (np.abs(result.values - np.mean(futures, axis=0)) <= 2.5 * error).all()
