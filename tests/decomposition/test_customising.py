"""What users change in DQN has the same effect in RDDQN."""

import contextlib
import copy
import os
import shutil
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from stable_baselines3 import DQN
from stable_baselines3.common.buffers import ReplayBuffer
from torch import nn
from torch.nn.modules.module import register_module_forward_hook
from torch.nn.utils import parametrizations, prune
from torch.optim.optimizer import register_optimizer_step_pre_hook

from sb3_xrl import RDDQN
from sb3_xrl.decomposition import ComponentReplayBuffer, RDMlpPolicy
from sb3_xrl.decomposition.policies import RDQNetwork
from tests.worlds import NAMES, STATES, mine, weights

pytestmark = pytest.mark.filterwarnings("ignore:Full backward hook is firing")
BOTH = pytest.mark.parametrize("algorithm", [DQN, RDDQN])
UPDATES = 12


def small(algorithm=RDDQN, policy="MlpPolicy", env=None, **kwargs):
    settings = {"buffer_size": 500, "learning_starts": 10, "learning_rate": 1e-2, "train_freq": 1, "seed": 0}
    settings |= {"exploration_initial_eps": 0, "exploration_final_eps": 0, "batch_size": 8, "device": "cpu"}
    return algorithm(policy, env or mine(), **settings | kwargs)


def with_network(algorithm, change):
    class Policy(algorithm.policy_aliases["MlpPolicy"]):
        def make_q_net(self):
            change(network := super().make_q_net())
            return network

    return Policy


def assert_explains_its_play(model):
    why = model.explain(STATES)
    assert why.action.tolist() == model.predict(STATES, deterministic=True)[0].tolist()
    assert (why.q_values == model.explain(STATES).q_values).all()
    return why


# Each change is made to a model, and returns a check to make after UPDATES more steps and updates.


def hook(register, when=lambda *_: True):
    def change(model, stack):
        calls = []
        stack.callback(register(model)(lambda *args: calls.append(bool(when(*args)))).remove)
        return lambda: sum(calls) == UPDATES

    return change


def with_gradients(*_):
    return th.is_grad_enabled()


def last_actions(model):
    return set(
        model.replay_buffer.actions[model.replay_buffer.pos - UPDATES + 1 : model.replay_buffer.pos].flat
    )


def forcing(replace):
    def change(model, _):
        rarest = int(model.q_net(th.as_tensor(STATES)).mean(dim=0).argmin())
        replace(model, rarest)
        return lambda: last_actions(model) == {rarest} == set(model.predict(STATES, deterministic=True)[0])

    return change


def only(action, values):
    return values.masked_fill(th.arange(3) != action, -1e8)


def subclassed(instance, **methods):
    instance.__class__ = type("Own", (type(instance),), methods)


def constant(action):
    return lambda observation, *_, **__: (np.full(len(observation), action), None)


def frozen(model, _):
    layer, last = model.q_net.q_net[0].requires_grad_(False), model.q_net.q_net[-1]
    before = layer.weight.clone(), last.weight.clone()
    return lambda: th.equal(layer.weight, before[0]) and not th.equal(last.weight, before[1])


def grouped(model, _):
    first, *rest = model.q_net.parameters()
    model.policy.optimizer = th.optim.Adam([{"params": [first], "eps": 1e30}, {"params": rest}])
    before = first.clone(), rest[-1].clone()
    return lambda: th.equal(first, before[0]) and not th.equal(rest[-1], before[1])


def sgd(model, _):
    model.policy.optimizer = optimizer = th.optim.SGD(model.q_net.parameters(), momentum=0.5)
    return lambda: [list(state) for state in optimizer.state.values()] == [["momentum_buffer"]] * 6


def amsgrad(model, _):
    model.policy.optimizer = optimizer = th.optim.Adam(model.q_net.parameters(), amsgrad=True)
    return lambda: optimizer.state[model.q_net.q_net[-1].bias]["max_exp_avg_sq"].any()


def wrapped(owner, name):
    def change(model, _):
        calls, method = [], getattr(owner(model), name)
        setattr(owner(model), name, lambda *args, **kwargs: calls.append(args) or method(*args, **kwargs))
        return lambda: len(calls) == UPDATES and (name != "sample" or set(calls) == {(8,)})

    return change


def clipped(model, _):
    model.max_grad_norm = 1e-3
    return lambda: (
        th.nn.utils.get_total_norm(p.grad for p in model.q_net.parameters()) == pytest.approx(1e-3, 1e-3)
    )


def soft_copies(model, _):
    model.tau, model.target_update_interval = 0.1, 1
    model.policy.optimizer.param_groups[0]["eps"] = 1e30
    online, target = model.q_net.q_net[0].bias, model.q_net_target.q_net[0].bias
    target.data.copy_(online.data + 1)
    return lambda: th.allclose(target - online, th.tensor(0.9**UPDATES), atol=1e-5)


def pruned(model, _):
    layer = prune.l1_unstructured(model.q_net.q_net[2], "weight", 0.5)
    before = layer.weight_orig.clone()
    return lambda: (
        th.equal(layer.weight_orig.grad * layer.weight_mask, layer.weight_orig.grad)
        and not th.equal(layer.weight_orig, before)
    )


def dropout(model, _):
    model.q_net.q_net[1] = nn.Sequential(nn.ReLU(), nn.Dropout(1.0))
    return lambda: (
        not model.q_net.q_net[0].weight.grad.any() and len(model.q_net.eval()(th.eye(4)).unique(dim=0)) > 1
    )


CHANGES = {
    "layer's forward hook": hook(lambda m: m.q_net.q_net[2].register_forward_hook, with_gradients),
    "activation's pre-hook": hook(lambda m: m.q_net.q_net[1].register_forward_pre_hook, with_gradients),
    "extractor's hook": hook(lambda m: m.q_net.features_extractor.register_forward_hook, with_gradients),
    "network's forward hook": hook(lambda m: m.q_net.register_forward_hook, with_gradients),
    "target's forward hook": hook(lambda m: m.q_net_target.register_forward_hook),
    "layer's backward hook": hook(lambda m: m.q_net.q_net[2].register_full_backward_hook),
    "network's backward hook": hook(lambda m: m.q_net.register_full_backward_pre_hook),
    "global module hook": hook(
        lambda m: register_module_forward_hook,
        lambda layer, *_: type(layer) is nn.Sequential and with_gradients(),
    ),
    "tensor hook": hook(lambda m: m.q_net.q_net[0].weight.register_hook),
    "accumulation hook": hook(lambda m: m.q_net.q_net[0].bias.register_post_accumulate_grad_hook),
    "optimizer pre-hook": hook(lambda m: m.policy.optimizer.register_step_pre_hook),
    "optimizer post-hook": hook(lambda m: m.policy.optimizer.register_step_post_hook),
    "global optimizer hook": hook(lambda m: register_optimizer_step_pre_hook),
    "assigned step": wrapped(lambda m: m.policy.optimizer, "step"),
    "assigned sample": wrapped(lambda m: m.replay_buffer, "sample"),
    "assigned model.predict": forcing(lambda m, a: setattr(m, "predict", constant(a))),
    "assigned policy.predict": forcing(lambda m, a: setattr(m.policy, "predict", constant(a))),
    "assigned policy._predict": forcing(
        lambda m, a: setattr(m.policy, "_predict", lambda x, deterministic: th.full([len(x)], a))
    ),
    "assigned forward": forcing(
        lambda m, a: setattr(m.q_net, "forward", lambda x, forward=m.q_net.forward: only(a, forward(x)))
    ),
    "masking hook": forcing(lambda m, a: m.q_net.register_forward_hook(lambda _, x, values: only(a, values))),
    "overridden model.predict": forcing(lambda m, a: subclassed(m, predict=staticmethod(constant(a)))),
    "overridden policy._predict": forcing(
        lambda m, a: subclassed(
            m.policy, _predict=lambda self, x, deterministic: only(a, self.q_net(x)).argmax(1)
        )
    ),
    "overridden q_net._predict": forcing(
        lambda m, a: subclassed(m.q_net, _predict=lambda self, x, deterministic: only(a, self(x)).argmax(1))
    ),
    "frozen layer": frozen,
    "parameter groups": grouped,
    "SGD": sgd,
    "amsgrad": amsgrad,
    "max_grad_norm": clipped,
    "tau": soft_copies,
    "pruning": pruned,
    "dropout": dropout,
}


@BOTH
@pytest.mark.parametrize("change", CHANGES)
def test_a_change_between_two_updates_takes_effect_at_once(change, algorithm):
    model, checks = small(algorithm), []
    with contextlib.ExitStack() as stack:

        def callback(*_):
            if model.num_timesteps == 21:
                checks.append(CHANGES[change](model, stack))
            return True

        model.learn(20 + UPDATES, callback)
        assert checks[0]()
    if algorithm is RDDQN:
        assert_explains_its_play(model)


def tie(network):
    network.q_net.insert(2, network.q_net[2]).insert(3, nn.ReLU())


LAYERS = {
    "Dropout": lambda network: network.q_net.insert(2, nn.Dropout(0.5)),
    "BatchNorm": lambda network: network.q_net.insert(1, nn.BatchNorm1d(64)),
    "LayerNorm": lambda network: network.q_net.insert(1, nn.LayerNorm(64)),
    "spectral_norm": lambda network: nn.utils.spectral_norm(network.q_net[2]),
    "parametrized": lambda network: parametrizations.spectral_norm(network.q_net[2]),
    "no bias": lambda network: network.q_net.__setitem__(2, nn.Linear(64, 64, bias=False)),
    "no activation": lambda network: network.q_net.__delitem__(1),
    "tied": tie,
    "input hook": lambda network: network.register_forward_pre_hook(lambda _, inputs: 1 - 3 * inputs[0]),
}


@BOTH
@pytest.mark.parametrize("layers", LAYERS)
def test_every_layer_of_an_own_network_trains_and_plays_without_chance(layers, algorithm):
    model = small(algorithm, with_network(algorithm, LAYERS[layers]), target_update_interval=10)
    before = copy.deepcopy(model.policy.state_dict())
    after = model.learn(40).policy.state_dict()
    still = {key for key in before if th.equal(before[key], after[key]) and key.startswith("q_net.q_net")}
    assert not still
    if layers == "BatchNorm":
        assert after["q_net.q_net.1.num_batches_tracked"] == 30
        assert after["q_net_target.q_net.1.running_mean"].any()
    assert len({model.predict(STATES, deterministic=True)[0].tobytes() for _ in range(10)}) == 1
    if algorithm is RDDQN:
        values = model.q_net(th.as_tensor(STATES)).detach()
        model.policy.set_training_mode(True)
        np.testing.assert_allclose(model.explain(STATES).totals, values, atol=1e-5)
        assert model.policy.training
        assert_explains_its_play(model)


@pytest.mark.parametrize(("algorithm", "kind"), [(DQN, ReplayBuffer), (RDDQN, ComponentReplayBuffer)])
def test_an_own_buffer_is_asked_for_each_batch_when_it_is_needed(algorithm, kind):
    asked = []

    class Latest(kind):
        def sample(self, batch_size, env=None):
            asked.append((self.pos, batch_size))
            return self._get_samples(np.full(batch_size + 1, self.pos - 1), env)

    small(algorithm, replay_buffer_class=Latest).learn(30)
    assert asked == [(position, 8) for position in range(11, 31)]


class Wages(gym.Env):
    """Action a pays a, for ever."""

    observation_space, action_space = gym.spaces.Box(0, 1, (1,)), gym.spaces.Discrete(3)
    reward_component_names = ("wage", "never")

    def reset(self, *, seed=None, options=None):
        return np.ones(1, np.float32), {}

    def step(self, action):
        return (
            np.ones(1, np.float32),
            float(action),
            False,
            False,
            {"reward_components": {"wage": float(action)}},
        )


def settled_values(model, callback=None):
    return model.learn(400, callback).q_net(th.ones(1, 1))[0].tolist()


SETTLING = {"learning_rate": lambda left: 0.1 * left, "target_update_interval": 10, "gamma": 0.9}
SETTLING |= {"exploration_initial_eps": 1, "exploration_final_eps": 1, "policy_kwargs": {"net_arch": []}}


@BOTH
@pytest.mark.parametrize("in_callback", [False, True])
def test_an_assigned_gamma_is_the_one_learned(algorithm, in_callback):
    model = small(algorithm, env=Wages(), **SETTLING)

    def schedule(*_):
        model.gamma = 0.9 if in_callback and model.num_timesteps < 50 else 0.5
        return True

    assert settled_values(model, schedule if in_callback else schedule() and None) == pytest.approx(
        [2, 3, 4], 0.02
    )


@BOTH
def test_an_action_that_the_network_masks_is_not_bootstrapped_from(algorithm):
    def mask(network):
        network.register_forward_hook(lambda _, x, values: values.masked_fill(th.arange(3) == 2, -th.inf))

    model = small(algorithm, with_network(algorithm, mask), Wages(), **SETTLING | {"gamma": 0.5})
    assert settled_values(model) == pytest.approx([1, 2, -np.inf], 0.02)
    if algorithm is RDDQN:
        assert model.explain(np.ones(1)).q_values[:, 0] == pytest.approx([1, 2, 3], 0.02)


def test_a_forward_that_gives_no_heads_and_a_second_gamma_are_refused():
    model = small()
    model.q_net.forward = lambda x: th.zeros(len(x), 3)
    with pytest.raises(ValueError, match=r"override heads\(\)"):
        model.explain(STATES)
    with pytest.raises(ValueError, match="pass gamma= to RDDQN"):
        small(replay_buffer_kwargs={"gamma": 0.5})


def flipped(**kwargs):
    return small(env=mine(names=NAMES[::-1]), **kwargs)


@pytest.mark.parametrize("source", ["dict", "file", "open file", "state_dict"])
@pytest.mark.parametrize("layers", [None, lambda network: parametrizations.weight_norm(network.q_net[-1])])
def test_weights_and_moments_are_set_by_the_components_names(source, layers, tmp_path):
    def change(network):
        nn.init.normal_(network.q_net[-1].weight, std=0.1)
        layers(network)

    policy = with_network(RDDQN, change) if layers else "MlpPolicy"
    model, other = small(policy=policy, target_update_interval=10).learn(40), flipped(policy=policy).learn(1)
    model.save(tmp_path / "model")
    model.save_replay_buffer(tmp_path / "buffer")
    before = weights(model)
    if source == "state_dict":
        other.policy.load_state_dict(model.policy.state_dict())
    else:
        with (tmp_path / "model.zip").open("rb") as file:
            other.set_parameters(
                {"dict": model.get_parameters(), "file": tmp_path / "model"}.get(source, file)
            )
        other.load_replay_buffer(tmp_path / "buffer")
        assert weights(model) == before
        for each in (model, other):
            each._batches_ahead = None
            np.random.seed(0)
            each.train(5, 8)
    assert other.components == NAMES[::-1]
    np.testing.assert_allclose(
        other.explain(STATES).q_values[..., ::-1], model.explain(STATES).q_values, atol=1e-5
    )


def test_a_released_file_is_set_by_name_and_each_layer_counts_its_own_steps():
    stored = RDDQN.load(path := Path(__file__).parents[1] / "results/format_1/rddqn.zip")
    settings = {key: value for key, value in stored.policy_kwargs.items() if key != "components"}
    model = small(env=mine(names=stored.components[::-1]), policy_kwargs=settings)
    model.set_parameters(path)
    np.testing.assert_allclose(
        model.explain(STATES).q_values[..., ::-1], stored.explain(STATES).q_values, 1e-5
    )
    model.policy.optimizer.register_step_pre_hook(lambda *_: None)
    model.learn(13)
    assert {int(state["step"]) for state in model.policy.optimizer.state.values()} == {stored._n_updates + 3}


def test_weights_that_cannot_be_matched_by_name_are_refused():
    class Doubled(RDQNetwork):
        def heads(self, obs):
            return 2 * super().heads(obs)

    parameters = small().get_parameters()
    renamed = gym.Wrapper(mine())
    renamed.reward_component_names = ("gold", "danger")
    with pytest.raises(ValueError, match=r"'risk'.*'danger'"):
        small(env=renamed).set_parameters(parameters)
    own = flipped(policy=with_network(RDDQN, lambda network: setattr(network, "__class__", Doubled)))
    with pytest.raises(ValueError, match=r"RDDQN\.load"):
        own.set_parameters(parameters)


def test_a_warm_start_keeps_its_input_scaling():
    model = small(policy_kwargs={"standardize": True}).learn(40)
    moved = gym.wrappers.TransformObservation(mine(), lambda x: x + 20, None)
    other = small(env=moved, policy_kwargs={"standardize": True}, learning_rate=0)
    other.set_parameters(model.get_parameters())
    assert (other.learn(20).explain(STATES).q_values == model.explain(STATES).q_values).all()


@BOTH
@pytest.mark.parametrize("settings", [{}, {"net_arch": [8]}, {"activation_fn": nn.Tanh}])
def test_load_accepts_the_policy_kwargs_of_training_and_no_others(algorithm, settings, tmp_path):
    (model := small(algorithm, policy_kwargs=dict(settings))).save(tmp_path / "model")
    assert weights(algorithm.load(tmp_path / "model", policy_kwargs=settings)) == weights(model)
    algorithm.load(tmp_path / "model", policy_kwargs=model.policy_kwargs)
    for other in ({"net_arch": [9]}, settings | {"components": NAMES[::-1]}):
        with pytest.raises(ValueError, match=r"policy.kwargs"):
            algorithm.load(tmp_path / "model", policy_kwargs=other)


@BOTH
@pytest.mark.skipif(os.name == "nt", reason="links need a privilege")
def test_saving_keeps_a_link_and_the_files_permissions(algorithm, tmp_path):
    (tmp_path / "store").mkdir()
    (real := tmp_path / "store/blob").touch(0o600)
    (link := tmp_path / "latest.zip").symlink_to("store/blob")
    (model := small(algorithm)).save(tmp_path / "latest")
    assert link.is_symlink()
    assert real.stat().st_mode & 0o777 == 0o600
    assert weights(algorithm.load(shutil.copy(real, tmp_path / "copy.zip"))) == weights(model)


def test_a_compiled_policy_learns_explains_and_takes_parameters(tmp_path):
    plain, model = small().learn(30), small()
    model.policy = th.compile(model.policy, backend="eager")
    model.learn(30).save(tmp_path / "model")
    assert weights(RDDQN.load(tmp_path / "model")) == weights(plain)
    model.set_parameters(plain.learn(20).get_parameters())
    assert (model.explain(STATES).q_values == plain.explain(STATES).q_values).all()
    assert not isinstance(model.policy, RDMlpPolicy)
