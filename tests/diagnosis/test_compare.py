"""compare, on agents that differ in known places."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from sb3_contrib import RecurrentPPO
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.logger import configure
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from sb3_xrl import HighlightsCallback, compare, evaluate, load
from tests.counterfactuals.test_values import BOX, LOGITS, normalized, stacked, tiny
from tests.counterfactuals.worlds import Corridor, Drift, table_model
from tests.highlights.test_measuring import Fussy
from tests.worlds import global_random_state, mine, weights


class Tolls(gym.Env):
    """Action 1 is free, except at some places. At place 0 it leads to a side road, which shows as places 10 to 19."""

    observation_space, action_space = spaces.Box(0, 1, (20,)), spaces.Discrete(2)
    reward_component_names = ("wage", "toll")

    def __init__(self, tolls, noise=0.0):
        self.tolls, self.noise = tolls, noise

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = 0
        return np.eye(20, dtype=np.float32)[0], {}

    def step(self, action):
        parts = {
            "wage": 1 + (self.noise and self.np_random.normal()),
            "toll": -self.tolls.get(self.place, 0.0) * int(action),
        }
        self.place += 11 if action and not self.place else 1
        return (
            np.eye(20, dtype=np.float32)[self.place],
            sum(parts.values()),
            False,
            self.place % 10 == 9,
            {"reward_components": parts},
        )


def taking_1_at(*places, algorithm=DQN):
    return table_model(Tolls({}), np.eye(2)[np.isin(np.arange(20), places).astype(int)], algorithm)


def shown(change):
    return [
        (clip.agent, int(clip.observation.argmax()), round(clip.what_if.total_difference[0], 6))
        for clip in change.summary.clips
    ]


@pytest.mark.parametrize("noise", [0, 1])
def test_an_agent_against_itself_has_no_difference_and_no_clip(noise):
    model = taking_1_at(3)
    change = compare({"a": model, "b": model}, Tolls({3: 1}, noise), 6)
    assert (change.total_difference, change.total_margin, change.summary.clips) == (0, 0, ())
    assert change.difference.tolist() == change.margin.tolist() == [0, 0]
    assert "earn the same on each of 6 shared seeds" in str(change)
    assert "act alike" in change.summary.notes[0]


@pytest.mark.parametrize("noise", [0, 1])
def test_only_disagreements_that_matter_are_shown_and_the_largest_first(noise):
    models = {"old": taking_1_at(), "new": taking_1_at(1, 2, 3, 4, 5, 7, algorithm=PPO)}
    change = compare(models, Tolls({2: 1, 5: 4}, noise), 5, frames=False)
    assert shown(change) == [("new", 5, -4), ("new", 2, -1)]
    assert (change.components, change.difference.tolist()) == (("wage", "toll"), pytest.approx([0, -5]))
    assert '"new" earns 5 less than "old" in an episode' in str(change)
    assert '"new" loses on toll (-5).' in str(change)
    assert str(change.summary.clips[0].reason).startswith(
        'new would have earned 4 more with old\'s "action 0", because new\'s "action 1" loses on toll (-4).'
    )


def test_harmless_disagreements_get_no_clip():
    change = compare([taking_1_at(), taking_1_at(1, 2, 3)], Tolls({}), 3)
    assert (change.names, change.summary.clips) == (("A", "B"), ())
    assert "act differently in 18 of the 54 states" in change.summary.notes[0]


def test_effects_that_cancel_are_found():
    change = compare([taking_1_at(2), taking_1_at(6)], Tolls({2: 3, 6: 3}), 2, frames=False)
    assert change.total_difference == 0
    assert sorted(place for _, place, _ in shown(change)) == [2, 6]


def test_a_disagreement_that_only_one_agent_meets():
    """Only the second takes the side road. The first would do better there, and its own way is as good."""
    change = compare({"main": taking_1_at(), "side": taking_1_at(0, 14)}, Tolls({14: 2}), 2, frames=False)
    assert ("side", 14, -2) in shown(change)


def test_swapping_the_agents_flips_the_signs():
    one, other = table_model(mine(), LOGITS), table_model(mine(), np.tile([1.0, 0, 0], (4, 1)), PPO)
    options = {"n_episodes": 40, "failure": lambda step: step.terminated, "frames": False, "k": 2}
    before = global_random_state()
    there, back = (
        compare({"a": one, "b": other}, mine(), **options),
        compare({"b": other, "a": one}, mine(), **options),
    )
    assert global_random_state() == before
    assert there.difference.tolist() == (-back.difference).tolist()
    assert (there.total_margin, there.failure_difference) == (
        pytest.approx(back.total_margin),
        -back.failure_difference,
    )
    assert there.failure_difference == -evaluate(one, mine(), 40, 0, options["failure"]).failure_rate < 0
    assert shown(there) == shown(back) != []


def test_the_clip_plays_both_agents_from_the_fork(tmp_path):
    walker, jumps = (table_model(Corridor(), np.eye(2)[(np.arange(21) == pit) * 1]) for pit in (99, 13))
    change = load(
        compare({"old": jumps, "new": walker}, Corridor(), 2, failure=lambda step: step.terminated).save(
            tmp_path / "a"
        )
    )
    (clip,) = change.summary.clips
    assert (clip.agent, clip.step, clip.importance) == ("new", 13, pytest.approx(15.9))
    assert clip.frames[clip.key_frame, 0, 0, 0] == 130
    assert (clip.counterfactual.real.ending, clip.counterfactual.other.step_labels[:2]) == (
        "failed",
        ("jump", "walk"),
    )
    assert '"new" fails in 100% of episodes, against 0%' in str(change)


def test_each_agent_sees_through_its_own_preprocessing_and_memory():
    def trained(wrap, algorithm=PPO, policy="MlpPolicy"):
        model = tiny(algorithm, wrap(Drift(BOX)), policy)
        model._setup_learn(0)  # it now knows its wrappers, as after training
        return model

    models = {
        "normalised": trained(normalized),
        "stacked": trained(stacked),
        "lstm": trained(lambda env: env, RecurrentPPO, "MlpLstmPolicy"),
    }
    change = compare(models, Drift(BOX), 3, frames=False, k=1)
    returns = {name: evaluate(model, model.get_env(), 3).returns for name, model in models.items()}
    assert list(change.outcomes) == list(models)
    for name in ("stacked", "lstm"):
        assert change[name].total_difference == pytest.approx(
            np.mean(returns[name] - returns["normalised"]), rel=1e-5
        )
        assert change[name].summary.notes == ()
    assert len(str(change).splitlines()) == 2
    # By hand: the owner's actions, but for the rival's at the key state, both having watched every step.
    (clip,) = change["stacked"].summary.clips
    assert clip.what_if.hold in (1, None)
    venvs = {name: models[name].get_env() for name in ("normalised", "stacked")}
    for venv in venvs.values():
        venv.seed(clip.episode)
    seen, total = {name: venv.reset() for name, venv in venvs.items()}, 0.0
    for step in range(8):
        is_rival = step == clip.step or (step > clip.step and clip.what_if.hold is None)
        actor = next(name for name in venvs if (name != clip.agent) == is_rival)
        action = models[actor].predict(seen[actor], deterministic=True)[0]
        outcomes = {name: venv.step(action) for name, venv in venvs.items()}
        seen, total = {name: each[0] for name, each in outcomes.items()}, total + outcomes["stacked"][1][0]
    assert clip.what_if.total_difference[0] == pytest.approx(
        returns[clip.agent][clip.episode] - total, abs=1e-3
    )


def test_where_states_cannot_be_played_on_the_numbers_still_stand():
    walker = table_model(Fussy(), np.tile([1.0, 0], (21, 1)))

    class OneUse(Corridor):
        def __init__(self):
            super().__init__()
            self.steps = (each for each in range(9_999))

    jumps = table_model(Corridor(), np.tile([0, 1.0], (21, 1)))
    change = compare([walker, jumps], OneUse(), 2)
    assert change.total_difference == pytest.approx(18 - 4)
    assert "The disagreements are unmeasured" in change.summary.notes[0]


def test_bad_arguments_name_their_cause():
    with pytest.raises(ValueError, match="two or more models"):
        compare({"only": taking_1_at()}, Tolls({}))
    with pytest.raises(ValueError, match=r"^other: The model observes"):
        compare({"one": taking_1_at(), "other": table_model(mine(), LOGITS)}, Tolls({}))


def test_the_callback_logs_outcomes_and_shows_what_changed(tmp_path):
    def learn(steps, callback=None):
        venv = VecNormalize(DummyVecEnv([mine]))
        model = PPO("MlpPolicy", venv, n_steps=32, batch_size=32, n_epochs=2, learning_rate=0.05, seed=0)
        model.set_logger(configure(str(tmp_path / ("log" if callback else "other")), ["csv"]))
        return model.learn(steps, callback)

    options = {"frames": False, "k": 1, "failure": lambda step: step.terminated, "budget": 300}
    callback = HighlightsCallback(mine(), 48, tmp_path, 12, show_changes=True, **options)
    assert weights(learn(96, callback)) == weights(learn(96))
    first, second = (load(folder / "summary.npz").outcomes for folder in callback.folders)
    change = load(callback.folders[1] / "comparison.npz")
    assert change.names == ("step 48", "step 96")
    assert change.total_difference == pytest.approx(second.mean_return - first.mean_return)
    assert change.total_difference != 0
    assert "unmeasured" not in " ".join(change.summary.notes)
    assert 'id="change"' in (callback.folders[1] / "report.html").read_text("utf-8")
    log = np.genfromtxt(tmp_path / "log" / "progress.csv", delimiter=",", names=True, deletechars="")
    for key, values in {
        "highlights/mean_return": [first.mean_return, second.mean_return],
        "highlights/failure_rate": [first.failure_rate, second.failure_rate],
        "highlights_return/gold": [first.component_means[0], second.component_means[0]],
    }.items():
        assert log[key][np.isfinite(log[key])] == pytest.approx(values)


class Trap(Tolls):
    """Action 1 at place 5 is a failure, with this chance and cost."""

    def __init__(self, chance, cost):
        super().__init__({})
        self.chance, self.cost = chance, cost

    def step(self, action):
        is_trapped = self.place == 5 and action == 1 and self.np_random.random() < self.chance
        observation, _, _, truncated, _ = super().step(action)
        parts = {"wage": 0.0, "toll": -self.cost * is_trapped}
        return observation, parts["toll"], bool(is_trapped), truncated, {"reward_components": parts}


@pytest.mark.parametrize(("chance", "cost"), [(1, 0), (0.4, 10)])
def test_a_disagreement_is_found_that_costs_only_a_failure_or_only_sometimes(chance, cost):
    models = [taking_1_at(), taking_1_at(3, 4, 5, 6)]
    change = compare(models, Trap(chance, cost), 20, failure=lambda step: step.terminated, frames=False)
    (clip,) = [clip for clip in change.summary.clips if clip.what_if.hold == 1]
    assert clip.step == 5
    assert max(clip.reason.risks) == pytest.approx(chance, abs=0.3)


def test_few_seeds_that_agree_are_not_called_certain():
    change = compare(
        [taking_1_at(), taking_1_at(5)], Trap(1, 1), 2, 0, lambda step: step.terminated, budget=0
    )
    assert "So few seeds may agree by luck." in str(change)
    assert "a difference that may be luck" in str(change)
