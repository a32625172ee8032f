"""The engine under an intervention that is no coalition: another first action, in Gymnasium environments."""

import gymnasium as gym
import joblib
import numpy as np
import pytest
from stable_baselines3 import PPO

from sb3_xrl.rewind.pool import EnvPool
from sb3_xrl.rewind.recording import Recording
from sb3_xrl.rewind.rng import code_of
from sb3_xrl.rewind.snapshots import RestoreFallback
from sb3_xrl.rewind.source import EnvSource
from sb3_xrl.rollouts.actors import make_policies
from sb3_xrl.rollouts.checkpoint import Checkpoint
from sb3_xrl.rollouts.engine import RolloutEngine, Unit
from sb3_xrl.rollouts.intervention import Intervention
from sb3_xrl.rollouts.lanes import Move
from sb3_xrl.rollouts.runner import RolloutRunner

SEED, STEP = 3, 4


class FirstAction(Intervention):
    def begin(self, variants, simulations):
        usual = super().begin(variants, simulations)
        return lambda turn: usual(turn) if turn.step else [Move(0, np.arange(len(variants)), variants)]


def engine_and_state(env, policy):
    pool = EnvPool(EnvSource.of(env), code_of(env))
    engine = RolloutEngine(pool, FirstAction(make_policies(policy, env, deterministic=True)), max_steps=1000)
    with engine.isolated():
        recording = Recording.begin(pool, SEED)
        method = RestoreFallback(recording.simulation).methods[0]
        states = [recording.state(method) for step in engine.play(recording, {}, 0) if step == STEP]
        recording.verify(states)
        return engine, states[0]


def play(engine, state, actions, seeds, horizon=None, **options):
    with engine.isolated():
        unit = Unit([state] * len(actions), np.array(actions), np.array(seeds), horizon=horizon)
        return RolloutRunner(engine, **options).play(unit)


def by_hand(env, model, first, horizon):
    observation, total = env.reset(seed=SEED)[0], 0.0
    for step in range(STEP + horizon):
        action = first if step == STEP else model.predict(observation, deterministic=True)[0]
        observation, reward, *ends, _ = env.step(action)
        total += reward * (step >= STEP)
        if any(ends):
            break
    return total, step + 1 - STEP


@pytest.mark.parametrize("horizon", [None, 5])
@pytest.mark.parametrize(
    ("env_id", "actions"),
    [("Pendulum-v1", np.float32([[-2], [2]])), ("Hopper-v5", np.float32([[-1, -1, 1], [1, 1, 0]]))],
)
def test_another_action_earns_what_seed_and_replay_give(env_id, actions, horizon):
    env = gym.make(env_id, max_episode_steps=20)
    model = PPO("MlpPolicy", env_id, seed=0)
    returns = play(*engine_and_state(env, model), actions, [0, 1], horizon)
    right, lengths = np.transpose([by_hand(env, model, action, horizon or 20) for action in actions])
    np.testing.assert_allclose(returns.values[:, 0], right, rtol=1e-4)
    assert abs(right[0] - right[1]) > 0.01
    assert not returns.sampled.any()
    assert returns.n_steps == lengths.sum()


def down(agent, observation):
    return 1


@pytest.fixture(scope="module")
def lake():
    env = gym.make(
        "FrozenLake-v1", desc=["FFF", "FSF", "FFF", "FFF", "FFF", "FFF", "HGH"], max_episode_steps=40
    )
    return env, *engine_and_state(env, down)


def test_returns_under_chance_equal_the_transition_tables(lake):
    env, engine, state = lake
    values = np.zeros(21)
    for _ in range(40 - STEP):
        table = env.unwrapped.P
        q = [
            [sum(p * (r + values[to] * (not end)) for p, to, r, end in table[s][a]) for a in range(4)]
            for s in table
        ]
        values = np.array(q)[:, 1]
    env.reset(seed=SEED)
    place = [env.step(1)[0] for _ in range(STEP)][-1]
    returns = play(engine, state, [2] * 600, range(600))
    assert returns.sampled.all()
    assert returns.values.mean() == pytest.approx(q[place][2], abs=3 * 0.5 / 600**0.5)


def test_a_seed_is_the_same_luck_with_workers_a_budget_and_a_checkpoint(lake, tmp_path):
    _, engine, state = lake
    rollouts = [0] * 128, [*range(64), *range(64)]
    whole = play(engine, state, *rollouts)
    assert whole.values[:64].tolist() == whole.values[64:].tolist()
    assert 0 < whole.values.mean() < 1
    # Threads take the same path to a worker and back, without the seconds that new processes need.
    with joblib.parallel_config(backend="threading"):
        assert play(engine, state, *rollouts, n_jobs=2).values.tolist() == whole.values.tolist()
    for budget, length in ((1, 32), (np.inf, 128)):
        checkpoint = Checkpoint(tmp_path / "run", {"sb3_xrl": "any"})
        part = play(engine, state, *rollouts, budget=budget, checkpoint=checkpoint)
        checkpoint.close()
        assert part.values.tolist() == whole.values[:length].tolist()
    assert part.n_steps == whole.n_steps
