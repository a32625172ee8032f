import gymnasium as gym
import mo_gymnasium
import numpy as np
import pytest
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env

from sb3_xrl import RDDQN, Faithfulness, RewardComponents, check_decomposition
from sb3_xrl.decomposition import calibration
from tests import worlds
from tests.worlds import GAMMA, LEGAL, NAMES, MaskedMine, Painted, mine, set_heads, stakes_model

EXACT = worlds.optimal_values()


def holding(values):
    return set_heads(
        RDDQN("RDMlpPolicy", mine(), gamma=GAMMA, buffer_size=1, policy_kwargs={"net_arch": []}), values
    )


@pytest.mark.parametrize(("limit", "n_episodes"), [(4, 4_000), (20, 2_000)])
def test_exact_values_pass_however_short_the_time_limit(limit, n_episodes):
    trust = check_decomposition(holding(EXACT), make_vec_env(lambda: mine(limit=limit), 20), n_episodes)
    assert trust.faithful
    assert trust.relative_bias < 0.05
    assert (trust.systematic_error_interval[:, 0] == 0).all()
    assert trust.contrast_slope == pytest.approx(1, abs=0.1)
    assert trust.contrast_verdict == "faithful"


def test_wrong_bars_of_the_actions_not_taken_are_flagged():
    taken = EXACT[np.arange(4), EXACT.sum(axis=2).argmax(axis=1), None]
    trust = check_decomposition(holding(taken + 4 * (EXACT - taken)), make_vec_env(mine, 20), 500)
    assert not trust.flagged
    assert trust.contrast_slope == pytest.approx(1 / 4, abs=0.05)
    assert not trust.faithful
    assert "Do not trust the differences between actions" in str(trust)


class Fork(gym.Env):
    """Action 1 is slower, may crash, and leaves a mark that changes nothing. Episodes are cut after 12 steps."""

    observation_space, action_space = gym.spaces.Box(0, 1, (2,)), gym.spaces.Discrete(2)
    reward_component_names = ("speed", "crash")

    def __init__(self, slower=0.0, risk=0.0, trap=False):
        self.slower, self.risk, self.trap = slower, risk, trap

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = self.mark = 0
        return np.float32([1, 0]), {}

    def step(self, action):
        self.time, self.mark = self.time + 1, self.mark | int(action)
        parts = {
            "speed": -self.slower * action,
            "crash": -10.0 * action * (self.np_random.random() < self.risk),
        }
        is_cut = self.time == 12 and not (self.trap and self.mark)
        return (
            np.eye(2, dtype=np.float32)[self.mark],
            sum(parts.values()),
            False,
            is_cut,
            {"reward_components": parts},
        )


def believing(cost, lasting=False, gamma=0.5):
    values = np.zeros((2, 2, 2))
    values[:, 1] = cost
    values[1, 0] = np.multiply(cost, lasting)
    model = RDDQN("RDMlpPolicy", Fork(), gamma=gamma, buffer_size=1, policy_kwargs={"net_arch": []})
    return set_heads(model, values)


def test_a_difference_that_was_not_predicted_at_all_is_flagged():
    trust = check_decomposition(believing([-0.2, 0]), Fork(slower=0.2, risk=0.5))
    assert trust.contrast_slope == pytest.approx(1)
    assert trust.contrast_verdict == "unfaithful"


def test_exact_values_of_a_rare_risk_are_not_called_wrong():
    checks = [check_decomposition(believing([0, -0.2]), Fork(risk=0.02), seed=100 * n) for n in range(15)]
    assert any(abs(trust.contrast_slope) < 1e-9 for trust in checks)
    assert {trust.contrast_verdict for trust in checks} == {"uncertain"}


def test_the_models_own_tail_does_not_confirm_its_differences():
    trust = check_decomposition(believing([-5, 0], lasting=True, gamma=0.97), Fork())
    assert trust.contrast_slope == pytest.approx(0, abs=1e-6)
    assert trust.contrast_verdict != "faithful"


def test_a_replay_that_never_ends_is_cut():
    assert check_decomposition(believing([-1, 0]), Fork(slower=1, trap=True)).contrast_verdict == "faithful"


def test_only_legal_actions_are_tried_and_only_true_replays_count():
    legal = check_decomposition(holding(np.where(LEGAL[..., None], EXACT, -99)), mine(MaskedMine), 40)
    assert legal.n_contrasts > 20
    replayed, drifting = (
        check_decomposition(stakes_model(), Painted(length=30, noisy=noisy), 40) for noisy in (False, True)
    )
    assert replayed.n_contrasts == 40
    assert drifting.contrast_verdict == "unchecked"


def test_the_interval_of_the_slope_covers_it_when_a_few_differences_dominate():
    rng, covered = np.random.default_rng(0), []
    for _ in range(400):
        predicted = rng.standard_t(3, (40, 2))
        realised = predicted * (1 + rng.normal(size=(40, 1)))
        low, high = calibration.compare_differences(predicted, realised, 0 * realised)["contrast_interval"]
        covered.append(low < 1 < high)
    assert 0.88 < np.mean(covered) < 0.99


@pytest.mark.parametrize("limit", [4, 40])
def test_a_known_offset_is_measured_in_full(limit):
    trust = check_decomposition(
        holding(EXACT + np.array([0, 2])), make_vec_env(lambda: mine(limit=limit), 20), 1_000
    )
    assert trust.bias == pytest.approx([0, 2], abs=0.25)
    assert trust.flagged == ("risk",)


def test_an_untrained_model_and_swapped_heads_are_flagged():
    assert (
        "gold"
        in check_decomposition(RDDQN("RDMlpPolicy", mine(), gamma=GAMMA, buffer_size=1), mine()).flagged
    )
    swapped = check_decomposition(holding(EXACT[..., ::-1]), mine())
    assert swapped.flagged == NAMES
    assert str(swapped).startswith("Do not trust")


def test_swapped_heads_with_equal_means_are_flagged():
    rng = np.random.default_rng(0)
    truth, episode = rng.normal(1, 1, (2_000, 2)), np.repeat(np.arange(100), 20)
    stats = calibration.compare(truth[:, ::-1], truth + rng.normal(size=truth.shape), episode, 0.0, 0.2)
    assert np.abs(stats["bias"]).max() < 0.1
    assert stats["systematic_error"] == pytest.approx(np.sqrt(2), abs=0.1)
    assert (stats["systematic_error_interval"][:, 0] > stats["allowed_error"]).all()


def test_intervals_count_episodes_and_cover_the_truth():
    rng, episode = np.random.default_rng(0), np.repeat(np.arange(30), 20)
    covered = []
    for _ in range(300):
        truth = rng.normal(size=(600, 1))
        low, high = calibration.compare(truth, truth + rng.normal(size=(30, 1))[episode], episode, 0.0, 0.2)[
            "bias_interval"
        ][0]
        covered.append(low < 0 < high)
    assert 0.91 < np.mean(covered) < 0.99


@pytest.mark.parametrize("factor", [1, 0.65])
@pytest.mark.parametrize(("chance", "episodes"), [(0.01, 20), (0.01, 200), (0.05, 50), (0.2, 5)])
def test_each_components_intervals_cover_the_truth_when_crashes_are_rare(chance, episodes, factor):
    rng, truth = np.random.default_rng(0), np.array([1 - chance / 4, -15 * chance])
    bars, covered = np.tile(factor * truth, (episodes, 1)), []
    errors = (factor - 1) * truth
    wanted = {"bias": errors, "systematic_error": np.abs(errors)}
    wanted["rmse"] = np.sqrt(errors**2 + np.array([0.25, 15]) ** 2 * chance * (1 - chance))
    for _ in range(150):
        realised = [1, 0] - (rng.random((episodes, 1)) < chance) * [0.25, 15]
        stats = calibration.compare(bars, realised, np.arange(episodes), 0.0, 0.1)
        ends = {name: stats[f"{name}_interval"].T for name in wanted}
        covered.append(
            [(ends[name][0] <= value) & (value <= ends[name][1]) for name, value in wanted.items()]
        )
    assert np.mean(covered, axis=0).min() >= 0.9


def test_a_crash_that_never_came_does_not_make_its_exact_bar_wrong():
    class Risky(Fork):
        def step(self, action):
            return super().step(1)

    # At gamma 0.5, a chance of 0.001 a step to lose 10 is worth -0.02. The time limit puts that in every return.
    model = set_heads(believing([0, 0]), np.tile([-2, -0.02], (2, 2, 1)))
    checks = [check_decomposition(model, Risky(slower=1, risk=0.001), 10, seed=10 * n) for n in range(5)]
    assert any(np.abs(trust.realised[:, 1]).max() < 0.01 for trust in checks)
    assert {trust.verdicts["crash"] for trust in checks} == {"uncertain"}


def test_replays_in_which_the_expected_difference_did_not_come_are_counted():
    predicted = np.tile([1.0, -0.1], (12, 1))
    realised = np.column_stack([[4, 4, 4, 1, 0.5, 0.2, 0.05, 0, 0, 0, -1, -1], np.ones(12)])
    assert calibration.compare_differences(predicted, realised, 0 * realised)["n_contrasts_unmet"] == 6


def test_returns_on_numbers_worked_out_on_paper():
    returns = calibration.discounted_returns(np.array([[1.0], [2.0]]), np.array([8.0]), 0.5)
    assert returns.tolist() == [[4.0], [6.0]]


def test_the_result_does_not_depend_on_the_number_of_environments():
    one, three = (check_decomposition(holding(EXACT), env, 10) for env in (mine(), make_vec_env(mine, 3)))
    assert one.realised == pytest.approx(three.realised)


def test_one_early_cut_does_not_hide_the_rest_of_the_other_episodes():
    class CutOnce(gym.Wrapper):
        def step(self, action):
            *outcome, _, info = self.env.step(action)
            return *outcome, self.unwrapped.label == 0, info

    assert len(check_decomposition(stakes_model(), CutOnce(Painted(length=30)), 6).predicted) == 5 * 30


def test_a_small_head_that_is_wrong_is_not_called_faithful():
    truth, episode = np.tile([100.0, 0.5], (50, 1)), np.arange(50)
    numbers = calibration.compare(truth * [1, 0.2], truth, episode, 0.0, 0.1)
    trust = Faithfulness(
        components="ab", predicted=truth, realised=truth, episode=episode, tail_weight=0, **numbers
    )
    assert trust.verdicts == {"a": "faithful", "b": "too small"}


def test_other_weights_than_in_training_are_an_error():
    def treasure(time):
        return RewardComponents(
            mo_gymnasium.make("deep-sea-treasure-v0"), weights={"treasure": 1, "time": time}
        )

    with pytest.raises(ValueError, match=r"'time': 0\.5.*same weights"):
        check_decomposition(RDDQN("MlpPolicy", treasure(0.5), buffer_size=9).learn(4), treasure(1))


def test_a_model_without_bars_is_pointed_to_decompose():
    with pytest.raises(TypeError, match="decompose"):
        check_decomposition(PPO("MlpPolicy", mine()), mine())
