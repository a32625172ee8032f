"""what_if as users call it: its sentences, clips, limits and errors."""

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3 import PPO
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecExtractDictObs

from sb3_xrl import RDDQN, Contrast, load, what_if
from tests.counterfactuals.test_values import BOX, LOGITS
from tests.counterfactuals.worlds import Corridor, Drift, jumper, table_model
from tests.worlds import global_random_state, mine, set_heads, weights


def test_a_reason_is_what_the_fall_costs():
    found = what_if(jumper(Corridor()), Corridor(), step=13)
    lost = sum(0.9**step for step in range(1, 7))
    np.testing.assert_allclose(found.difference, [[lost, -0.1, 10], [0, 0, 0]])
    contrast = found.why_not("walk")
    assert isinstance(contrast, Contrast)
    assert (contrast.msx_plus, contrast.msx_minus) == (("fall",), ("effort",))
    assert str(contrast) == (
        '"jump" earns 14.1 more than "walk", because of fall (+10), despite a loss on effort (-0.1). '
        'With "walk" the episode terminates. Measured by replay, exactly.'
    )
    assert str(found.why_not("jump")) == '"jump" is the action that the agent takes.'


def test_an_agent_that_does_worse_is_said_to():
    model = table_model(Corridor(), np.tile([1.0, 0.0], (21, 1)), gamma=0.9)
    assert str(what_if(model, Corridor(), step=13).why_not(1)).startswith(
        'The agent would have earned 14.1 more with "jump", because "walk" loses on fall (-10), despite a gain on '
        'effort (+0.1). With "jump" the episode no longer terminates.'
    )


def test_shared_seeds_cancel_noise_a_hundred_times_the_effect():
    found = what_if(jumper(Corridor()), Corridor(noise=10.0), step=3, budget=1_000)
    assert found.difference[1] == pytest.approx([0, 0.1, 0])
    assert (found.exact, found.why_not("jump").msx_plus) == (False, ("effort",))


def believer(beliefs):
    """An RDDQN for the corridor that walks, and expects this much less from a jump, by component."""
    model = RDDQN("RDMlpPolicy", Corridor(pit=99), gamma=0.9, buffer_size=9, policy_kwargs={"net_arch": []})
    return set_heads(model, np.tile([[9.0, 0, 0], np.array([9.0, 0, 0]) - beliefs], (21, 1, 1)))


def test_a_belief_that_replay_contradicts_is_pointed_out():
    found = what_if(believer([0, 0.1, 3.0]), Corridor(length=20, pit=99), step=0)
    assert found.expected[1] == pytest.approx([0, 0.1, 3.0])
    assert found.contradicted.tolist() == [[False] * 3, [False, False, True]]
    assert (
        "because of effort (+0.1). The agent's belief is off: it expects +3 on fall, where replay gives 0."
        in str(found)
    )
    assert not what_if(believer([0, 0.12, 0.01]), Corridor(pit=99), step=0).contradicted.any()


def test_a_belief_is_not_refuted_by_a_time_limit_a_hold_or_another_discount():
    model, env = believer([0, 0.1, 3.0]), Corridor(pit=99)
    assert not what_if(model, env, step=19).contradicted.any()
    assert what_if(model, env, hold=2).expected is None
    assert what_if(model, env, gamma=0.5).expected is None


def test_a_crash_straight_after_the_fork_is_in_the_clip():
    clip = what_if(jumper(Corridor()), Corridor(), step=13, frames=True).counterfactual
    assert (clip.step, clip.other.step_labels, clip.other.ending) == (13, ("walk",), "terminated")
    assert clip.other.frames[:, 0, 0, :2].tolist() == [[130, 0], [140, 255]]
    assert clip.other.earned[-1].tolist() == [1, 0, -10]
    assert clip.real.step_labels[:2] == ("jump", "walk")
    assert clip.real.frames[:, 0, 0, 0].tolist() == (130 + 10 * clip.real.frame_times).tolist()
    assert not clip.real.frames[..., 1].any()


def test_the_agents_own_action_gives_exactly_0_and_the_frames_of_its_episode():
    env = gym.make("LunarLander-v3", continuous=True, render_mode="rgb_array", max_episode_steps=14)
    model, observation = PPO("MlpPolicy", env, seed=0), env.reset(seed=4)[0]
    for _ in range(10):
        observation = env.step(model.predict(observation, deterministic=True)[0])[0]
    own = model.predict(observation, deterministic=True)[0]
    found = what_if(model, env, 4, 10, {"its own": own}, frames=True)
    assert found.difference.tolist() == found.margin.tolist() == [[0] * 8]
    clip = found.counterfactual
    assert np.array_equal(clip.real.frames, clip.other.frames)
    rewards = []
    for _ in range(4):
        observation, reward, *_ = env.step(model.predict(observation, deterministic=True)[0])
        rewards.append(reward)
    assert clip.real.rewards.tolist() == clip.other.rewards.tolist()
    assert clip.real.rewards.sum(axis=1) == pytest.approx(rewards)


def test_without_rendering_the_clip_shows_observations():
    model = table_model(mine(), LOGITS)
    assert what_if(model, mine(), budget=200, frames=True).counterfactual.real.frames.std() > 0


@pytest.mark.parametrize("form", ["instance", "function", "DummyVecEnv", "SubprocVecEnv"])
def test_the_users_episode_model_files_and_generators_are_untouched(form, tmp_path):
    def make():
        return Monitor(
            mine(limit=50), str(tmp_path / "log") if form == "instance" else None, allow_early_resets=False
        )

    is_vec = "Vec" in form
    vectorize = SubprocVecEnv if form == "SubprocVecEnv" else DummyVecEnv
    env = vectorize([make], *["fork"] * (form == "SubprocVecEnv")) if is_vec else make()
    twin, model = mine(limit=50), table_model(mine(), LOGITS)
    (env.seed(7), env.reset()) if is_vec else env.reset(seed=7)
    twin.reset(seed=7)
    before = global_random_state(), weights(model), [file.read_text() for file in tmp_path.iterdir()]
    found = what_if(model, make if form == "function" else env, 1, 0, budget=400)
    assert (
        global_random_state(),
        weights(model),
        [file.read_text() for file in tmp_path.iterdir()],
    ) == before
    assert found.difference.tolist() == what_if(model, mine(limit=50), 1, 0, budget=400).difference.tolist()
    for _ in range(5):
        assert np.ravel(env.step([0] if is_vec else 0)[0]).tolist() == twin.step(0)[0].tolist()
    env.close()


class GlobalLuck(Corridor):
    def reset(self, *, seed=None, options=None):
        self.start = np.random.randint(5)
        super().reset(seed=seed)
        self.place = self.start
        return self.observe(), {}

    def step(self, action):
        self.pit = self.place + (np.random.random() > 0.3)
        return super().step(action)


def test_luck_from_numpys_global_generator_is_the_users_episode_and_is_drawn_afresh():
    model = table_model(Corridor(), np.tile([0.0, 1.0], (21, 1)), gamma=0.5)
    found = what_if(model, GlobalLuck(), 3, 2, ["walk"], budget=4_000, frames=True)
    assert found.counterfactual.real.frames[0, 0, 0, 0] == 10 * (np.random.RandomState(3).randint(5) + 2)
    assert abs(found.difference[0, 2] - 3) < 1.5 * found.margin[0, 2] < 1.5
    assert found.why_not(0).risks == (0, pytest.approx(0.3, abs=0.12))


@pytest.mark.parametrize("budget", [130, 200, 777, 3_000])
def test_the_budget_counts_every_step(budget):
    Corridor.n_steps, env = 0, Corridor(noise=1.0)
    found = what_if(jumper(env), env, step=4, budget=budget)
    assert budget * 0.6 < Corridor.n_steps <= found.n_steps <= budget
    assert np.isinf(found.margin[1]).all() == ("Too few futures" in str(found)) == (found.n_futures[1] < 4)


def test_workers_and_files_change_nothing(tmp_path):
    model = table_model(mine(), LOGITS)
    found = what_if(model, mine(), budget=3_000, frames=True)
    assert what_if(model, mine(), budget=3_000, n_jobs=2).difference.tolist() == found.difference.tolist()
    loaded = load(found.save(tmp_path / "found.npz"))
    assert (str(loaded), str(loaded.counterfactual)) == (str(found), str(found.counterfactual))
    table = loaded.to_pandas().set_index(["action", "component"])
    assert table.loc[("rest", "gold"), "difference"] == found.difference[0, 0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"step": 20}, "ends after 20 steps, so step must be at most 19"),
        ({"step": -1}, "step must be a whole number"),
        ({"hold": 0}, "hold must be a whole number"),
        ({"gamma": 1.5}, "gamma must be a number, from 0 to 1"),
        ({"budget": 30}, "budget=30 steps do not pay"),
        ({"actions": [2]}, "2 is not an action of Discrete"),
        ({"actions": [0.5]}, "0.5 is not an action"),
        ({"actions": ["fly"]}, "There is no action 'fly'.*walk"),
        ({"actions": "jump"}, "actions must be a list"),
        ({"actions": []}, "actions must be a list"),
    ],
)
def test_bad_arguments_name_their_cause(arguments, message):
    with pytest.raises(ValueError, match=message):
        what_if(jumper(Corridor()), Corridor(), **arguments)


def test_environments_that_cannot_serve_name_their_cause():
    model = jumper(Corridor())
    with pytest.raises(ValueError, match="The model observes"):
        what_if(model, Corridor(length=5))
    with pytest.raises(TypeError, match="Expected an environment"):
        what_if(model, "Corridor-v0")
    with pytest.warns(UserWarning, match=r"measured as a whole.* put RewardComponents outside"):
        found = what_if(model, gym.wrappers.TransformReward(Corridor(), lambda reward: 2 * reward))
    assert (found.components, found.difference[1].tolist()) == (("reward",), [pytest.approx(0.2)])
    venv = VecExtractDictObs(DummyVecEnv([lambda: Drift(BOX, True)]), "place")
    with pytest.raises(ValueError, match="VecExtractDictObs, which cannot be returned to a state"):
        what_if(PPO("MlpPolicy", venv), venv)
