import os

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from gymnasium.wrappers import FrameStackObservation, TransformObservation, TransformReward
from sb3_contrib import ARS, QRDQN, TQC, MaskablePPO, RecurrentPPO
from stable_baselines3 import A2C, DQN, PPO, SAC, TD3
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

from sb3_xrl import RDDQN, attribute, decompose, load, summarize
from sb3_xrl.envs.highway import FastHighwayEnv
from tests.attribution.worlds import Gauges, Guess, Lamp, guesser, linear
from tests.counterfactuals.worlds import Drift
from tests.worlds import (
    LEGAL,
    STATES,
    MaskedMine,
    global_random_state,
    mine,
    set_heads,
    weights,
)

WEIGHTS = np.array([[0.01, 3.0, 0.0], [0.0, -2.0, 0.5]])
READINGS = np.float32(np.random.default_rng(0).normal(Gauges.MEAN, Gauges.SPREAD, (3000, 3)))


def probabilities(model, observations, **options):
    with th.no_grad():
        tensor = model.policy.obs_to_tensor(observations)[0]
        return model.policy.get_distribution(tensor, **options).distribution.probs.numpy()


def test_a_linear_policy_gives_weight_times_distance_from_the_mean():
    found = attribute(linear(Gauges(), WEIGHTS), Gauges(), observations=READINGS[:2], background=READINGS)
    expected = (READINGS[:2] - READINGS.mean(axis=0, dtype=float))[..., None] * WEIGHTS.T
    assert (found.features, found.outputs) == (Gauges.feature_names, ("action[0]", "action[1]"))
    assert found.values == pytest.approx(expected, abs=1e-4)
    assert not found.values[:, [2, 0], [0, 1]].any()
    assert found.predicted == pytest.approx(READINGS[:2] @ WEIGHTS.T, rel=1e-5)


@pytest.mark.parametrize("is_stacked_first", [False, True])
def test_normalised_and_stacked_inputs_keep_their_names_and_units(is_stacked_first):
    base = DummyVecEnv([Gauges])
    normalizer = VecNormalize(VecFrameStack(base, 2) if is_stacked_first else base, training=False)
    repeats = 1 + is_stacked_first
    statistics = normalizer.obs_rms
    statistics.mean, statistics.var = np.tile(Gauges.MEAN, repeats), np.tile(Gauges.SPREAD**2, repeats)
    statistics.count = 1000
    env = normalizer if is_stacked_first else VecFrameStack(normalizer, 2)
    model, stacks = linear(env, np.hstack([2 * WEIGHTS, WEIGHTS])), READINGS[:200].reshape(100, 6)
    found = attribute(model, env, observations=stacks[0], background=stacks)
    older, newer = ((stacks[0] - stacks.mean(axis=0, dtype=float)).reshape(2, 3) / Gauges.SPREAD)[..., None]
    assert found.features == Gauges.feature_names
    assert found.values[0] == pytest.approx((2 * older + newer) * WEIGHTS.T, abs=1e-3)
    assert found.feature_values[0] == pytest.approx(stacks[0, 3:], rel=1e-5)
    with pytest.raises(ValueError, match="normalised already"):
        attribute(model, env, observations=np.zeros(6))
    with pytest.raises(ValueError, match="2 frames stacked"):
        attribute(model, env, observations=READINGS[0])


def test_one_input_across_gymnasiums_frame_stack_counts_as_one():
    env = FrameStackObservation(gym.make("CartPole-v1"), 3)
    found = attribute(linear(env, np.outer([-9, 9], np.arange(12) == 2)), env, 2, step=4)
    assert len(found.features) == 4
    assert "angle" in found.features[2]
    assert found.influence.astype(bool).tolist() == [False, False, True, False]


def test_values_agree_with_shaps_exact_explainer_and_go_into_its_explanation(monkeypatch):
    import shap

    for module in (shap.utils._masked_model, shap.explainers._exact, shap.maskers._tabular):
        for name, function in vars(module).items():  # compiling them takes far longer than running them
            if hasattr(function, "py_func"):
                monkeypatch.setattr(module, name, function.py_func)
    env, rows = Guess(6), np.float32(np.random.default_rng(0).uniform(-1, 1, (62, 6)))
    model = PPO("MlpPolicy", env, policy_kwargs={"ortho_init": False, "net_arch": [8]}, seed=0)
    with th.no_grad():
        for parameter in model.policy.parameters():
            parameter *= 4
    masker = shap.maskers.Independent(rows[2:], max_samples=60)
    theirs = shap.explainers.Exact(lambda batch: probabilities(model, np.float32(batch)), masker)(rows[:2])
    exact, sampled = (
        attribute(model, env, observations=rows[:2], background=rows[2:], n_samples=n) for n in (None, 100)
    )
    assert (exact.exact, sampled.exact) == (True, False)
    explanation = exact.to_shap()
    assert explanation.values == pytest.approx(theirs.values, abs=1e-5)
    assert explanation.base_values == pytest.approx(theirs.base_values, abs=1e-5)
    assert explanation.data == pytest.approx(rows[:2])
    assert explanation[:, "obs[1]", 1].values == pytest.approx(exact.values[:, 1, 1])
    assert (np.abs(sampled.values - theirs.values) < 4 * sampled.stderr).all()


def test_the_return_lost_is_what_guessing_costs_and_an_unread_copy_is_worth_nothing(tmp_path):
    env, model = Guess(), guesser(Guess())
    env.reset(seed=5)
    before = weights(model), global_random_state(), env.np_random.bit_generator.state
    found = attribute(model, env, 40, features=["coin", "copy", "noise"])
    assert before == (weights(model), global_random_state(), env.np_random.bit_generator.state)
    assert abs(found.return_lost[0] - 5) < found.return_margin[0] < 1  # half of its ten guesses
    assert found.component_lost[0] == pytest.approx([found.return_lost[0], 0])
    assert found.mean_return == 7.5
    assert found.values[0] == pytest.approx(0.5, abs=0.02)
    assert not np.any([found.values[1:], found.return_lost[1:], found.return_margin[1:]])
    assert found.clear.tolist() == [True, False, False]
    assert str(found).startswith(
        "Only coin is shown to move its action probabilities. Of a mean return of 7.5, it loses"
    )
    assert str(load(found.save(tmp_path / "inputs.npz"))) == str(found)
    assert found.to_pandas()["component:right"].tolist() == found.component_lost[:, 0].tolist()


def test_intervals_of_the_return_lost_hold_the_truth():
    model = guesser(Guess(2), 2)
    runs = [attribute(model, Guess(2, 4), 12, 12 * run, n_samples=8) for run in range(20)]
    assert np.mean([abs(each.return_lost[0] - 2) <= each.return_margin[0] for each in runs]) >= 0.85


def test_a_budget_goes_to_the_most_influential_features_and_says_what_it_left():
    env = Guess(40)
    found = attribute(linear(env, np.outer([-5, 5], np.arange(40) == 31)), env, 4, budget=400, n_samples=8)
    assert np.isfinite(found.return_lost[31])
    assert f"least influential {np.isnan(found.return_lost).sum()} features" in str(found)
    assert 20 < np.isnan(found.return_lost).sum() < 39


def test_an_environment_that_does_not_replay_still_gives_the_values():
    env = TransformReward(Guess(), lambda reward: reward + os.urandom(1)[0])
    found = attribute(guesser(env), env, 3)
    assert found.values[0] > 0.4
    assert found.return_lost is None
    assert "unmeasured" in str(found)


def test_dict_keys_and_given_groups_count_as_one():
    env = Guess(5, as_dict=True)
    model = guesser(env, 5, policy="MultiInputPolicy")
    found = attribute(model, env, 6)
    assert found.features == ("coins", "other")
    assert found.clear.tolist() == [True, False]
    state = env.reset(seed=0)[0]
    found = attribute(model, env, 2, features={"first": 0, "rest": ["other"]}, observations=[state, state])
    assert found.features == ("first", "rest", "the rest of coins")
    assert found.influence.astype(bool).tolist() == [True, False, False]
    assert found.feature_values[0, 0] == state["coins"][0]


def test_constant_features_get_0_unless_the_state_has_another_value():
    scale = np.float32([1, 0, 0, 1, 0])
    env = TransformObservation(Guess(5), lambda coins: coins * scale, None)
    model = linear(env, np.outer([-1, 1], np.ones(5)), DQN, buffer_size=1)
    found = attribute(model, env, 6, n_samples=8)
    assert found.is_constant.tolist() == (found.values == 0).tolist() == (found.n_episodes == 0).tolist()
    assert found.is_constant.tolist() == [False, True, True, False, True]
    assert not found.return_lost[found.is_constant].any()
    for state in (np.zeros(5), np.float32([0, 0, 0.5, 0, 0])):
        assert attribute(model, env, observations=state, background=np.zeros(5)).values[
            0, :, 1
        ] == pytest.approx(state)


def test_a_single_feature_has_the_whole_value_however_large_the_background():
    env = gym.make("FrozenLake-v1")
    model, cells = PPO("MlpPolicy", env, seed=0), np.arange(16).repeat(200)
    found = attribute(model, env, observations=5, background=cells, n_samples=8)
    assert found.values[0, 0] == pytest.approx(
        probabilities(model, np.array([5]))[0] - probabilities(model, cells).mean(axis=0, dtype=float),
        abs=1e-6,
    )
    with pytest.raises(ValueError, match="unscaled"):
        attribute(model, env, observations=0.5)


def test_a_vehicles_row_counts_as_one():
    env = FastHighwayEnv()
    found = attribute(DQN("MlpPolicy", env, buffer_size=1, seed=0), env, 4, max_steps=5, n_samples=8)
    assert found.features == ("ego", "vehicle 1", "vehicle 2", "vehicle 3", "vehicle 4")
    assert np.isfinite(found.return_lost).all()


def test_bars_give_the_table_by_component_and_the_features_that_favour_an_action():
    heads = np.random.default_rng(0).normal(size=(4, 3, 2))
    model = set_heads(RDDQN("RDMlpPolicy", mine(), buffer_size=10, policy_kwargs={"net_arch": []}), heads)
    found = attribute(model, mine(), observations=STATES[1], background=STATES)
    expected = (STATES[1] - 0.25)[:, None, None] * heads
    taken = heads[1].sum(axis=1).argmax()
    other = (taken + 1) % 3
    assert found.component_values[0] == pytest.approx(expected, abs=1e-5)
    assert found.values[0] == pytest.approx(expected.sum(axis=2), abs=1e-5)
    assert found.component_table() == pytest.approx(expected[:, taken], abs=1e-5)
    contrast = found.why_not(found.outputs[other])
    assert contrast.component_table() == pytest.approx(expected[:, taken] - expected[:, other], abs=1e-5)
    assert f"the value of {found.outputs[taken]} over {found.outputs[other]}" in str(contrast)


@pytest.mark.parametrize("space", [spaces.Discrete(3), spaces.Box(-1, 1, (2,))], ids=str)
def test_a_critics_table_sums_to_its_bars_beside_the_agents_own_outputs(space):
    env = Drift(space)
    model, state = PPO("MlpPolicy", env, seed=0), np.float32([0.3, -0.2, 0.5])
    critic, other = decompose(model, env, 300, seed=0), -state[None]
    found, plain = (attribute(each, env, observations=state, background=other) for each in (critic, model))
    assert found.values == pytest.approx(plain.values, abs=1e-6)
    action = model.predict(state, deterministic=True)[0]
    here, there = (critic.values_of(each, None, action[None, None])[0, 0] for each in (state[None], other))
    assert found.component_table().sum(axis=0) == pytest.approx(here - there, abs=1e-3)


@pytest.mark.parametrize(
    ("algorithm", "space"),
    [
        *((algorithm, spaces.Box(-2, 1, (2,))) for algorithm in (SAC, TD3, TQC)),
        (QRDQN, spaces.Discrete(3)),
        (ARS, spaces.Discrete(3)),
        (A2C, spaces.MultiDiscrete([2, 3])),
        (PPO, spaces.MultiBinary(2)),
    ],
    ids=lambda each: getattr(each, "__name__", None),
)
def test_the_values_sum_to_what_any_agent_does(algorithm, space):
    env, options = Drift(space), {"zero_policy": False} if algorithm is ARS else {}
    options |= {"buffer_size": 1} if algorithm in (SAC, TD3, TQC, QRDQN) else {}
    model = algorithm("MlpPolicy", env, policy_kwargs={"net_arch": [8]}, seed=0, **options)
    states = np.float32(np.random.default_rng(0).normal(size=(6, 3)))
    found, actions = (
        attribute(model, env, 2, observations=states),
        model.predict(states, deterministic=True)[0],
    )
    if isinstance(space, spaces.Box):
        assert found.predicted == pytest.approx(actions, abs=1e-5)
    else:
        dimensions = np.split(found.predicted, [2] * bool(space.shape), axis=1)
        assert np.array_equal(
            np.transpose([each.argmax(axis=1) for each in dimensions]), actions.reshape(6, -1)
        )
    assert found.values.any()


def test_a_masked_policy_keeps_the_states_own_mask():
    env = mine(MaskedMine)
    model = linear(env, np.random.default_rng(0).normal(size=(3, 4)), MaskablePPO)
    found = attribute(model, env, observations=STATES, action_masks=LEGAL, background=STATES)
    assert found.predicted == pytest.approx(probabilities(model, STATES, action_masks=LEGAL), abs=1e-6)
    assert not found.values.transpose(0, 2, 1)[~LEGAL].any()
    overall = attribute(model, env, 4, n_samples=8)  # the mine refuses an illegal action
    assert np.isfinite(overall.return_lost).all()
    assert np.array_equal(overall.states.predicted > 0, LEGAL[overall.states.feature_values.argmax(axis=1)])


def test_a_recurrent_policy_keeps_the_states_own_memory():
    env = Drift(spaces.Box(-1, 1, (2,)))
    model = RecurrentPPO(
        "MlpLstmPolicy", env, policy_kwargs={"lstm_hidden_size": 4, "ortho_init": False}, seed=0
    )
    observation, memory = env.reset(seed=3)[0], None
    for _ in range(5):
        action, memory = model.predict(observation, memory, deterministic=True)
        observation = env.step(action)[0]
    action = model.predict(observation, memory, deterministic=True)[0]
    by_step, given = (
        attribute(model, env, 2, 3, **way)
        for way in ({"step": 5}, {"observations": observation, "state": memory})
    )
    assert by_step.predicted[0] == pytest.approx(action, abs=1e-6)
    assert given.values == pytest.approx(by_step.values, abs=1e-6)
    assert attribute(model, env, 2, 3, observations=observation).predicted[0] != pytest.approx(
        action, abs=1e-4
    )
    overall = attribute(model, env, 2, 3, n_samples=8)
    assert np.abs(overall.states.predicted - action).max(axis=1).min() < 1e-6
    assert "remembers" in str(overall)
    assert overall.return_lost.all()


class SmallCnn(BaseFeaturesExtractor):
    def __init__(self, space):
        super().__init__(space, 4 * 7 * 11)
        self.layers = th.nn.Sequential(th.nn.Conv2d(3, 4, 4, 2), th.nn.ReLU(), th.nn.Flatten())

    def forward(self, pictures):
        return self.layers(pictures - 0.5)


def test_a_trained_cnns_heat_map_lies_on_the_patch_that_decides():
    network = {"features_extractor_class": SmallCnn, "net_arch": []}
    model = PPO("CnnPolicy", Lamp(), 0.01, 256, gamma=0, n_epochs=4, policy_kwargs=network, seed=0).learn(
        1024
    )
    found = attribute(model, Lamp(), 8, patch_size=4)
    for heat in (found.heat_map(None), found.heat_map(0)):
        assert heat.shape == (16, 24)
        assert heat[Lamp.PATCH].min() == heat.max() > 4 * np.unique(heat)[-2]
    assert found.features[found.ranking[0]] == "pixels[4:8, 16:20]"
    assert found.clear[found.ranking[0]]
    picture = Lamp().reset(seed=0)[0]
    given = attribute(model, Lamp(), 2, observations=picture, patch_size=8)
    assert np.array_equal(given.images["image"].frames[0], picture)


def test_key_states_show_their_most_telling_features():
    summary = summarize(guesser(Guess()), Guess(), 4, 2, frames=False, budget=0)
    for clip in summary.clips:
        assert clip.attribution.feature_values[0].tolist() == clip.observation.tolist()
        assert (
            f"probability of {clip.action_name} is raised by obs[0] = {clip.observation[0]:.0f} (+0."
            in str(summary)
        )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"features": ["a", "b"]}, "2 names, but one frame of the observation has 3"),
        ({"features": "abc"}, "distinct strings"),
        ({"features": {"a": [0, 3]}}, "indices below 3"),
        ({"features": {"a": [0, 1], "b": 1}}, "index 1, as another group"),
        ({"observations": np.zeros((2, 4))}, r"each state needs \(3,\)"),
        ({"observations": {"a": 1}}, "must be an array"),
        ({"observations": np.zeros((0, 3))}, "one or more states"),
        ({"background": [[np.nan] * 3]}, "NaN"),
        ({"observations": np.zeros(3), "step": 1}, "not both"),
        ({"observations": np.zeros(3), "action_masks": [1, 1]}, "takes no action_masks"),
        ({"step": 10}, "at most 9"),
        ({"step": 1, "budget": 5}, "leave them out"),
        ({"patch_size": 2}, "sees none"),
        ({"n_samples": 0}, "n_samples"),
    ],
)
def test_bad_input_names_its_cause(arguments, message):
    with pytest.raises(ValueError, match=message):
        attribute(guesser(Guess()), Guess(), **arguments)
