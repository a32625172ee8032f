"""RDDQN among SB3's tools."""

import csv
import inspect

import numpy as np
import pytest
import torch as th
from gymnasium.wrappers import TransformReward
from stable_baselines3 import DQN, PPO, HerReplayBuffer
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.logger import configure
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import SubprocVecEnv, VecFrameStack, VecNormalize
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from sb3_xrl import RDDQN, ComponentLogger, RewardComponents
from sb3_xrl.decomposition import RDMlpPolicy
from tests.worlds import NAMES, STATES, Pictures, mine, weights


def small(env=None, policy="RDMlpPolicy", **kwargs):
    return RDDQN(policy, env or mine(), **{"buffer_size": 1_000, "learning_starts": 20, "seed": 0} | kwargs)


class Normed(BaseFeaturesExtractor):
    def __init__(self, space):
        super().__init__(space, 8)
        self.layers = th.nn.Sequential(th.nn.Linear(4, 8), th.nn.BatchNorm1d(8), th.nn.Dropout(0.3))

    def forward(self, observations):
        return self.layers(observations)


SETUPS = {
    "alias": lambda: small(policy="MlpPolicy"),
    "n_steps": lambda: small(n_steps=3),
    "memory": lambda: small(optimize_memory_usage=True, n_steps=2, buffer_size=50),
    "episodic": lambda: small(train_freq=(1, "episode"), gradient_steps=-1, tau=0.1),
    "rmsprop": lambda: small(policy_kwargs={"optimizer_class": th.optim.RMSprop}),
    "extractor": lambda: small(policy_kwargs={"features_extractor_class": Normed}),
    "stacked": lambda: small(VecNormalize(VecFrameStack(make_vec_env(mine, 2), 3))),
    "processes": lambda: small(
        make_vec_env(mine, 2, vec_env_cls=SubprocVecEnv, vec_env_kwargs={"start_method": "fork"})
    ),
    "cnn": lambda: small(Pictures(), "RDCnnPolicy", batch_size=4),
    "dict": lambda: small(Pictures(as_dict=True), "RDMultiInputPolicy", batch_size=4, n_steps=2),
    "cuda": lambda: small(device="cuda") if th.cuda.is_available() else pytest.skip("no GPU"),
}


@pytest.mark.parametrize("setup", SETUPS)
def test_it_learns_explains_what_it_does_and_survives_saving(setup, tmp_path):
    model = SETUPS[setup]().learn(100)
    observations = model.get_env().reset()
    why = model.explain(observations)
    assert why.q_values.any()
    assert why.action.tolist() == model.predict(observations, deterministic=True)[0].tolist()
    summed = (
        model.q_net(model.policy.obs_to_tensor(observations)[0]).detach().cpu()
        * model.q_net.value_scale.item()
    )
    np.testing.assert_allclose(why.totals, summed, rtol=1e-4, atol=1e-7)
    model.save(tmp_path / "model")
    model.policy.save(tmp_path / "policy")
    loaded = RDDQN.load(tmp_path / "model", model.get_env())
    assert (loaded.explain(observations).q_values == why.q_values).all()
    policy = type(model.policy).load(tmp_path / "policy")
    assert policy.components == model.components
    assert (policy.parameters_to_vector() == model.policy.parameters_to_vector()).all()
    assert weights(loaded.learn(40, reset_num_timesteps=False)) != weights(model)
    model.get_env().close()


def test_every_argument_of_dqn_is_accepted_by_position():
    defaults = [p.default for p in list(inspect.signature(DQN).parameters.values())[2:]]
    assert RDDQN("RDMlpPolicy", mine(), *defaults).gamma == 0.99


def test_the_target_network_keeps_pace_with_the_run_unless_an_interval_is_given(tmp_path):
    def interval(model, steps):
        return model.learn(steps, lambda *_: False).target_update_interval

    assert [interval(small(), steps) for steps in (1_000, 100_000, 10**8)] == [100, 200, 10_000]
    assert interval(small(target_update_interval=10_000), 1_000) == 10_000
    small().learn(10).save(tmp_path / "model")
    assert interval(RDDQN.load(tmp_path / "model", mine()), 100_000) == 200
    assert interval(RDDQN.load(tmp_path / "model", mine(), target_update_interval=7), 100_000) == 7


def test_training_leaves_the_number_of_threads_and_steps_the_users_own_vec_env():
    threads, env = th.get_num_threads(), make_vec_env(mine, 2)
    th.set_num_threads(2)
    try:
        assert small(env).learn(96).get_env() is env
        assert th.get_num_threads() == 2
    finally:
        th.set_num_threads(threads)
    assert env.get_attr("total_steps") == [48, 48]


def test_the_same_seed_gives_the_same_model():
    first, again, other = (weights(small(seed=seed).learn(200)) for seed in (0, 0, 1))
    assert first == again != other


def test_resuming_from_files_continues_exactly(tmp_path):
    model = small().learn(200)
    model.save(tmp_path / "model")
    model.save_replay_buffer(tmp_path / "buffer")
    resumed = RDDQN.load(tmp_path / "model", mine(names=NAMES[::-1]))
    resumed.load_replay_buffer(tmp_path / "buffer")
    model.set_env(mine())
    for each in (model, resumed):
        each.set_random_seed(1)
        each.learn(200, reset_num_timesteps=False)
    assert weights(resumed) == weights(model)


def test_a_replay_buffer_is_matched_by_name(tmp_path):
    model = small().learn(50)
    model.save_replay_buffer(tmp_path / "buffer")
    flipped = small(mine(names=NAMES[::-1]))
    flipped.load_replay_buffer(tmp_path / "buffer")
    assert (flipped.replay_buffer.component_rewards[..., ::-1] == model.replay_buffer.component_rewards).all()
    DQN("MlpPolicy", mine(), buffer_size=10).save_replay_buffer(tmp_path / "stock")
    with pytest.raises(ValueError, match="not the replay buffer of an RDDQN"):
        model.load_replay_buffer(tmp_path / "stock")


def test_other_component_names_are_an_error(tmp_path):
    small().save(tmp_path / "model")
    other = RewardComponents(mine().env, {"gold": "mined"}, remainder="danger")
    for use in (lambda: RDDQN.load(tmp_path / "model", other), lambda: small().set_env(other)):
        with pytest.raises(ValueError, match=r"'risk'.*'danger'"):
            use()


def test_evaluation_tools_work(tmp_path):
    callback = EvalCallback(Monitor(mine()), eval_freq=50, best_model_save_path=tmp_path, verbose=0)
    small().learn(100, callback)
    best = RDDQN.load(tmp_path / "best_model")
    returns, lengths = evaluate_policy(best, make_vec_env(mine, 2, seed=0), return_episode_rewards=True)
    assert len(returns) == 10
    assert max(lengths) <= 6


def test_stock_dqn_predicts_with_the_policy_but_will_not_train_it(tmp_path):
    model = small().learn(100)
    model.save(tmp_path / "model")
    stock = DQN.load(tmp_path / "model", mine())
    assert stock.predict(STATES, deterministic=True)[0].tolist() == model.explain(STATES).action.tolist()
    with pytest.raises(RuntimeError, match="RDDQN"):
        stock.learn(100)
    with pytest.raises(ValueError, match="RDDQN"):
        DQN(RDMlpPolicy, mine())
    assert "RDMlpPolicy" not in DQN.policy_aliases
    assert not issubclass(DQN.policy_aliases["MlpPolicy"], RDMlpPolicy)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (
            lambda: small(TransformReward(mine(), lambda r: 2 * r)).learn(5),
            "put RewardComponents outside it",
        ),
        (lambda: small(replay_buffer_class=HerReplayBuffer), "keeps no reward components"),
        (lambda: small(bootstrap="hra"), "per_head"),
        (lambda: small(Pictures(as_dict=True)), "RDMultiInputPolicy"),
        (lambda: small(policy=DQN.policy_aliases["MlpPolicy"]), "decompose"),
        (lambda: small().explain(mine().reset()), "observation alone"),
    ],
)
def test_mistakes_name_the_remedy(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_component_returns_and_losses_reach_tensorboard(tmp_path):
    small(tensorboard_log=tmp_path).learn(300)
    events = EventAccumulator(str(tmp_path / "RDDQN_1")).Reload()
    for group, total in (("component_return", "rollout/ep_rew_mean"), ("component_loss", "train/loss")):
        parts = [events.Scalars(f"{group}/{name}")[-1].value for name in NAMES]
        assert sum(parts) == pytest.approx(events.Scalars(total)[-1].value, rel=1e-4)


def test_the_callback_logs_any_algorithms_returns_under_any_names(tmp_path):
    names = ["long " * 9 + 'gold, "pure"', "long " * 9 + "risk"]
    env = make_vec_env(lambda: RewardComponents(mine().env, {names[0]: "mined"}, remainder=names[1]), 2)
    model = PPO("MlpPolicy", VecNormalize(env), n_steps=32, n_epochs=1, seed=0)
    model.set_logger(configure(str(tmp_path), ["csv", "log"]))
    model.learn(128, ComponentLogger())
    row = list(csv.DictReader((tmp_path / "progress.csv").read_text().splitlines()))[-1]
    parts = [float(value) for key, value in row.items() if key.startswith("component_return/long")]
    assert len(parts) == 2
    assert sum(parts) == pytest.approx(float(row["rollout/ep_rew_mean"]), rel=1e-4)
