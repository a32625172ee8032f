"""The fast path against torch's ordinary one."""

import copy

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from sb3_xrl import RDDQN, decompose
from sb3_xrl.decomposition import fast_path
from tests.worlds import STATES, mine

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not th.cuda.is_available(), reason="no GPU"))]


def small(env=None, policy="MlpPolicy", device="cpu", **kwargs):
    settings = {
        "buffer_size": 1_000,
        "learning_starts": 20,
        "learning_rate": 1e-3,
        "train_freq": 1,
        "seed": 0,
    }
    model = RDDQN(policy, env or mine(), device=device, **settings | kwargs)
    # From heads of 0, Adam's first step leaves actions tied, and rounding would choose between them.
    th.nn.init.normal_(model.q_net.q_net[-1].weight, std=0.1)
    return model


def slowed(model):
    """A hook that does nothing sends the model down the ordinary path."""
    return model.q_net.register_forward_hook(lambda *_: None)


def assert_same_state(first, second):
    for one, other in zip(first.policy.parameters(), second.policy.parameters(), strict=True):
        th.testing.assert_close(one, other, atol=2e-5, rtol=1e-4)
    for one, other in zip(first.q_net.parameters(), second.q_net.parameters(), strict=True):
        th.testing.assert_close(one.grad, other.grad, atol=1e-4, rtol=1e-3)
        states = first.policy.optimizer.state[one], second.policy.optimizer.state[other]
        th.testing.assert_close(*states, atol=1e-4, rtol=1e-3, check_device=False)


@pytest.fixture
def ordinary_updates(monkeypatch):
    """The models that took the ordinary path, once for each update."""
    models, update = [], RDDQN._update
    monkeypatch.setattr(RDDQN, "_update", lambda self, size: models.append(self) or update(self, size))
    return models


def observed_as(space, function):
    return gym.wrappers.TransformObservation(mine(), function, space)


def adam(kind=th.optim.Adam, **kwargs):
    return {"policy_kwargs": {"optimizer_class": kind, "optimizer_kwargs": kwargs}}


SETTINGS = {
    "default": dict,
    "per head": lambda: {"bootstrap": "per_head"},
    "clipped": lambda: {"max_grad_norm": 0.5},
    "soft copies": lambda: {"tau": 0.3, "target_update_interval": 3, "gradient_steps": 2, "train_freq": 2},
    "n steps": lambda: {"n_steps": 3, "env": VecNormalize(make_vec_env(mine, 2))},
    "no hidden layer": lambda: {"policy_kwargs": {"net_arch": []}},
    "tanh": lambda: {
        "policy_kwargs": {"net_arch": [5, 6, 7], "activation_fn": th.nn.Tanh, "standardize": True}
    },
    "Adam's options": lambda: adam(betas=(0.5, 0.9), eps=1e-3, weight_decay=0.1, maximize=True),
    "AdamW": lambda: adam(th.optim.AdamW, weight_decay=0.5),
    "Discrete": lambda: {"env": observed_as(gym.spaces.Discrete(4), np.argmax)},
    "Dict": lambda: {
        "env": observed_as(gym.spaces.Dict(x=mine().observation_space), lambda x: {"x": x}),
        "policy": "MultiInputPolicy",
    },
}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("setting", SETTINGS)
def test_both_paths_learn_the_same_from_the_same_batches(setting, device, monkeypatch, ordinary_updates):
    monkeypatch.setattr(fast_path, "_BATCHES_AHEAD", 1)
    arguments = {"target_update_interval": 10, "device": device}
    fast = small(**arguments | SETTINGS[setting]()).learn(60)
    slowed(slow := small(**arguments | SETTINGS[setting]()))
    slow.learn(60)
    assert ordinary_updates == [slow] * fast._n_updates != []
    assert_same_state(fast, slow)
    assert fast.logger.name_to_value["train/loss"] == pytest.approx(
        slow.logger.name_to_value["train/loss"], 1e-3
    )


@pytest.mark.parametrize("device", DEVICES)
def test_the_critic_learns_the_same_on_both_paths(device, monkeypatch, ordinary_updates):
    monkeypatch.setattr(fast_path, "_BATCHES_AHEAD", 1)
    agent = PPO("MlpPolicy", mine(), seed=0, device=device)
    fast = decompose(agent, mine(), 120, deterministic=False)
    hook = th.nn.modules.module.register_module_forward_hook(lambda *_: None)
    try:
        slow = decompose(agent, mine(), 120, deterministic=False)
    finally:
        hook.remove()
    assert ordinary_updates == [slow] * fast._n_updates != []
    assert_same_state(fast, slow)


@pytest.mark.parametrize("device", DEVICES)
def test_the_paths_hand_over_to_each_other(device, monkeypatch, ordinary_updates):
    monkeypatch.setattr(fast_path, "_BATCHES_AHEAD", 1)
    models = []
    for always in (False, True):
        models.append(model := small(device=device))
        if always:
            slowed(model)
        model.learn(30)
        hook = slowed(model)
        model.learn(10, reset_num_timesteps=False)
        hook.remove()
        model.learn(10, reset_num_timesteps=False)
    assert [ordinary_updates.count(model) for model in models] == [10, 30]
    assert_same_state(*models)


def other_buffer(model):
    model.replay_buffer = copy.deepcopy(model.replay_buffer)
    model.replay_buffer.actions[:] = 0


def refill(model):
    buffer, info = model.replay_buffer, {"reward_components": {"gold": 9.0}}
    buffer.reset()
    buffer.add(STATES[:1], STATES[1:2], np.zeros(1), np.full(1, 9.0), np.zeros(1), [info])


def reset_moments(model):
    for state in model.policy.optimizer.state.values():
        state["exp_avg"] = th.zeros_like(state["exp_avg"])


CHANGES = {
    "nothing": lambda model: None,
    "gamma": lambda model: setattr(model, "gamma", 0.1),
    "target": lambda model: model.q_net_target.q_net[-1].bias.data.add_(5),
    "other buffer": other_buffer,
    "refilled buffer": refill,
    "other rewards": lambda model: model.replay_buffer.component_rewards.fill(7),
    "new weights": lambda model: model.policy.load_from_vector(0.5 * model.policy.parameters_to_vector()),
    "new moments": reset_moments,
    "cleared optimizer": lambda model: model.policy.optimizer.state.clear(),
    "cleared gradients": lambda model: model.policy.optimizer.zero_grad(),
    "new optimizer": lambda model: setattr(
        model.policy, "optimizer", th.optim.Adam(model.q_net.parameters())
    ),
    "betas": lambda model: model.policy.optimizer.param_groups[0].update(betas=(0.1, 0.2)),
}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("change", CHANGES)
def test_batches_drawn_ahead_never_outlive_a_change(change, device, ordinary_updates):
    models = []
    for is_slow in (False, True):
        models.append(
            model := small(learning_starts=999, target_update_interval=999, device=device).learn(100)
        )
        model.q_net_target.q_net[-1].weight.data.normal_()
        if is_slow:
            slowed(model)
        # One draw of eight batches takes the same random numbers as eight draws of one.
        np.random.seed(1)
        for _ in range(3):
            model.train(1, 16)
        assert is_slow or len(model._batches_ahead[-1]) == 5
        CHANGES[change](model)
        if change in ("gamma", "target", "other buffer", "refilled buffer", "other rewards", "new weights"):
            np.random.seed(2)
        model.train(5, 16)
    assert ordinary_updates == [models[1]] * 8
    assert_same_state(*models)


@pytest.mark.parametrize(
    ("settings", "draws"),
    [
        (dict, [8] * 5),
        (lambda: {"target_update_interval": 5}, [4] + [5] * 7 + [5]),
        (lambda: {"env": VecNormalize(make_vec_env(mine)), "gradient_steps": 2}, [2] * 40),
        (lambda: {"buffer_size": 7}, [1] * 40),
        (lambda: {"train_freq": 20}, [2]),
    ],
)
def test_no_batch_is_drawn_past_a_target_copy_new_statistics_or_much_new_experience(
    settings, draws, monkeypatch
):
    model, sizes, sample = (
        small(**{"learning_starts": 200, "target_update_interval": 999} | settings()),
        [],
        RDDQN._sample,
    )
    monkeypatch.setattr(RDDQN, "_sample", lambda self, size: sizes.append(size // 32) or sample(self, size))
    model.learn(240)
    assert sizes == draws


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("settings", [{}, {"standardize": True}, {"activation_fn": th.nn.Tanh}])
def test_acting_and_explaining_agree_on_both_paths_and_in_copies(settings, device):
    model = small(device=device, policy_kwargs=settings).learn(60)
    states = np.random.default_rng(0).normal(size=(80, 4))

    def answers():
        given = (states, states[0], states[:1], states[::-1], states.astype(int), states[0].tolist())
        return [(model.explain(x).q_values, model.predict(x, deterministic=True)[0]) for x in given]

    fast = answers()
    twin = copy.deepcopy(model.policy)
    twin.q_net.q_net[-1].bias.data[1] = 1e3
    assert twin.predict(states)[0].tolist() == [1] * 80
    slowed(model)
    for (values, actions), (slow_values, slow_actions) in zip(fast, answers(), strict=True):
        np.testing.assert_allclose(values, slow_values, atol=1e-5)
        np.testing.assert_array_equal(actions, slow_actions, strict=True)


@pytest.mark.parametrize("is_slow", [False, True])
def test_an_observation_that_is_not_finite_leaves_the_weights(is_slow):
    model = small().learn(40)
    before = model.policy.parameters_to_vector()
    model.replay_buffer.observations[:] = np.nan
    if is_slow:
        slowed(model)
    with pytest.raises(ValueError, match="NaN"):
        model.train(1, 8)
    assert (model.policy.parameters_to_vector() == before).all()
