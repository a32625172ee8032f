"""Each kind of agent, against its own predict() and networks."""

import itertools

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from sb3_contrib import QRDQN, TQC, MaskablePPO, RecurrentPPO
from stable_baselines3 import A2C, DQN, PPO, SAC, TD3
from stable_baselines3.common.atari_wrappers import EpisodicLifeEnv
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnvWrapper, VecFrameStack, VecNormalize

from sb3_xrl import RDDQN, HighlightsRecorder, summarize
from tests.worlds import LEGAL, MaskedMine, Painted, Pictures, mine

SMALL = {"buffer_size": 500, "seed": 0}


def whole_episode(model, env, **arguments):
    summary = summarize(
        model, env, 1, k=1, before=99, after=99, frames=False, max_steps=12, budget=0, **arguments
    )
    return summary.clips[0], summary.measure


def own_run(model, env):
    """Observations, actions and rewards of the same episode through predict()."""
    observation, state, rows = env.reset(seed=0)[0], None, []
    for _ in range(12):
        masks = (
            {"action_masks": env.get_wrapper_attr("action_masks")()} if isinstance(model, MaskablePPO) else {}
        )
        action, state = model.predict(observation, state, deterministic=True, **masks)
        following, reward, terminated, truncated, _ = env.step(action)
        rows.append((observation, action, reward, following))
        observation = following
        if terminated or truncated:
            break
    return [np.array(column) for column in zip(*rows, strict=True)]


@pytest.mark.parametrize("algorithm", [DQN, QRDQN, PPO, A2C])
def test_discrete_agents_are_scored_by_their_values_or_probabilities(algorithm):
    env = gym.make("Acrobot-v1")
    model = algorithm("MlpPolicy", env, **SMALL if "DQN" in algorithm.__name__ else {"seed": 0})
    observations = th.as_tensor(own_run(model, env)[0])
    if algorithm in (PPO, A2C):
        values = model.policy.get_distribution(observations).distribution.probs
    else:
        values = (
            model.q_net(observations) if algorithm is DQN else model.quantile_net(observations).mean(dim=1)
        )
    ranked = np.sort(values.detach().numpy(), axis=1)
    clip, measure = whole_episode(model, env)
    assert clip.step_importance == pytest.approx(ranked[:, -1] - ranked[:, 0], abs=1e-6)
    assert ("probability" in measure) == (algorithm in (PPO, A2C))
    clip, _ = whole_episode(model, env, importance="best_minus_second")
    assert clip.step_importance == pytest.approx(ranked[:, -1] - ranked[:, -2], abs=1e-6)


def test_masked_actions_are_neither_taken_nor_scored():
    env = mine(MaskedMine)
    model = MaskablePPO("MlpPolicy", env, seed=0)
    observations = own_run(model, env)[0]
    legal = LEGAL[observations.argmax(axis=1)]
    probabilities = model.policy.get_distribution(
        th.as_tensor(observations), legal
    ).distribution.probs.detach()
    expected = np.ptp(probabilities.numpy()[legal].reshape(-1, 2), axis=1)
    assert whole_episode(model, env)[0].step_importance == pytest.approx(expected, abs=1e-6)


def test_a_recurrent_state_is_carried_within_an_episode_and_reset_between():
    env = gym.make("Pendulum-v1")
    model = RecurrentPPO("MlpLstmPolicy", env, seed=0, policy_kwargs={"lstm_hidden_size": 8})
    clip, _ = whole_episode(model, env)
    assert clip.action == pytest.approx(own_run(model, env)[1][clip.step], abs=1e-7)
    later = summarize(model, env, 3, 3, 99, 99, seed=0, frames=False, max_steps=12, budget=0).clips
    third = next(clip for clip in later if clip.episode == 2)
    assert third.step_importance == pytest.approx(whole_episode(model, env, seed=2)[0].step_importance)


@pytest.mark.parametrize("algorithm", [SAC, TD3, TQC])
def test_continuous_agents_are_scored_by_the_critics_spread(algorithm):
    env = gym.make("Pendulum-v1")
    model = algorithm("MlpPolicy", env, policy_kwargs={"net_arch": [16]}, **SMALL)
    grid, expected = th.linspace(-1, 1, 401)[:, None], []
    for observation in own_run(model, env)[0]:
        values = model.critic(th.as_tensor(observation).expand(401, -1), grid)
        values = values.flatten(1) if algorithm is TQC else th.cat(values, dim=1)
        expected.append(np.ptp(values.mean(dim=1).detach().numpy()))
    clip, measure = whole_episode(model, env)
    assert clip.step_importance == pytest.approx(expected, rel=0.08)
    assert "sampled actions" in measure


def test_continuous_ppo_is_scored_by_its_value_function():
    env = gym.make("Pendulum-v1")
    model = PPO("MlpPolicy", env, seed=0)
    observations, _, rewards, following = own_run(model, env)
    now, then = (
        model.policy.predict_values(th.as_tensor(o)).detach().numpy()[:, 0] for o in (observations, following)
    )
    clip, measure = whole_episode(model, env)
    assert clip.step_importance == pytest.approx(np.abs(rewards + 0.99 * then - now), rel=1e-4)
    assert "value function" in measure


WRAPPED = {
    "normalised": ("MlpPolicy", Painted, VecNormalize),
    "stacked, then normalised": ("MlpPolicy", Painted, lambda v: VecNormalize(VecFrameStack(v, 3))),
    "pictures": ("CnnPolicy", Pictures, lambda v: VecFrameStack(v, 2)),
    "dicts": ("MultiInputPolicy", lambda: Pictures(as_dict=True), lambda v: VecFrameStack(v, 2)),
}


@pytest.mark.parametrize("kind", WRAPPED)
def test_states_are_scored_as_the_policy_saw_them_in_training(kind, tmp_path):
    policy, make, wrap = WRAPPED[kind]
    training = wrap(make_vec_env(make, 1))
    model = RDDQN(policy, training, learning_starts=10, batch_size=4, **SMALL).learn(60)
    model.save(tmp_path / "model")
    statistics = isinstance(training, VecNormalize) and training.obs_rms.count
    recorder = HighlightsRecorder(make(), model, 1, 99, 99)
    recorder.reset(seed=0)
    clips = [whole_episode(model, env)[0] for env in (make(), training, wrap(make_vec_env(make, 2)))]
    clips.append(whole_episode(RDDQN.load(tmp_path / "model"), make())[0])
    assert not statistics or training.obs_rms.count == statistics
    training.training, expected = False, []
    training.seed(0)
    observations = training.reset()
    for _ in clips[0].step_labels:
        why = model.explain(observations)
        expected.append(why.q_values[0])
        observations = training.step(why.action)[0]
        recorder.step(why.action[0])
    for clip in [*clips, recorder.summary().clips[0]]:
        assert clip.step_decompositions.q_values == pytest.approx(np.array(expected), abs=1e-6)


def test_missing_statistics_are_an_error_and_the_right_ones_are_never_overwritten(tmp_path):
    training = VecNormalize(make_vec_env(Painted))
    model = PPO("MlpPolicy", training, n_steps=64, n_epochs=1).learn(64)
    model.save(tmp_path / "model")
    fresh = VecNormalize(DummyVecEnv([Painted]))
    fresh.reset()
    for env in (Painted(), fresh):
        with pytest.raises(ValueError, match=r"VecNormalize\.load"):
            summarize(PPO.load(tmp_path / "model"), env)
    loaded = PPO.load(tmp_path / "model", fresh)
    assert whole_episode(loaded, training)[0].observation == whole_episode(model, Painted())[0].observation


def test_other_observations_than_in_training_are_an_error():
    class Doubled(VecEnvWrapper):
        def reset(self):
            return 2 * self.venv.reset()

        def step_wait(self):
            observations, *rest = self.venv.step_wait()
            return 2 * observations, *rest

    with pytest.raises(ValueError, match="raw observations"):
        summarize(RDDQN("MlpPolicy", Painted(), **SMALL).learn(4), VecNormalize(make_vec_env(Painted)))
    with pytest.raises(ValueError, match="Doubled"):
        summarize(DQN("MlpPolicy", Doubled(make_vec_env(Painted)), **SMALL), Painted())


def test_gymnasiums_normalisation_is_frozen_at_the_statistics_of_training():
    training = gym.wrappers.NormalizeObservation(Painted())
    model = DQN("MlpPolicy", training, **SMALL).learn(50)
    clip, statistics = whole_episode(model, gym.wrappers.NormalizeObservation(Painted()))[0], training.obs_rms
    raw = Painted().stakes_of(0)[clip.step]
    assert clip.observation == pytest.approx((raw - statistics.mean) / np.sqrt(statistics.var), rel=1e-4)


def test_a_loaded_model_that_does_far_worse_than_in_training_says_so(tmp_path):
    DQN("MlpPolicy", Painted(length=9), **SMALL).learn(100).save(tmp_path / "model")
    assert summarize(DQN.load(tmp_path / "model"), Painted(length=9), 3, 1).notes == ()
    with pytest.warns(UserWarning, match="earns 2 an episode here, but earned 9"):
        summarize(DQN.load(tmp_path / "model"), Painted(length=2), 3, 1)


def test_a_model_that_overrides_predict_is_followed():
    class Shielded(RDDQN):
        def predict(self, *args, **kwargs):
            return 1 - super().predict(*args, **kwargs)[0], None

    model = Shielded("MlpPolicy", Painted(), **SMALL)
    assert whole_episode(model, Painted())[0].action == model.explain(np.float32([0.5])).action == 1


def test_under_ataris_life_wrapper_each_episode_starts_a_seeded_game():
    class Lives(Painted):
        def __init__(self):
            super().__init__(length=9)
            self.ale, self._frameskip, self.emulator = self, 4, itertools.count()

        def lives(self):
            return 3 - self.time // 4

        def get_action_meanings(self):
            return ["NOOP", "FIRE"]

    env = make_vec_env(Lives, wrapper_class=EpisodicLifeEnv)
    summary = summarize(DQN("MlpPolicy", env, **SMALL), env, 3, 3)
    assert (summary.selection, summary.n_states, summary.clips[0].fps) == ("offline", 12, 15)
    assert env.reset().shape == (1, 1)
