import numpy as np
import pytest
from mpe2 import simple_speaker_listener_v4, simple_spread_v4

from sb3_xrl import ShapleyExplainer
from sb3_xrl.findings.team import RULES
from tests.shapley.brute_force import hashing_policy, play
from tests.shapley.games import GLOVE_VALUES, BatchMine, Lottery, Workshop, by_permutations, work


class Harvest(Workshop):
    """The gloves that are made at step 3 are paid for at the end. c alone earns 2 at step 8."""

    def __init__(self):
        super().__init__(steps=12)

    def earn(self, working):
        if self.time == 3:
            self.made = self.pay(working)
        return 2.0 * working[2] * (self.time == 8) + (self.made if self.time == 11 else 0)


def test_the_clips_are_where_the_reward_is_earned_not_where_it_is_paid():
    summary = ShapleyExplainer(Harvest(), work, 0).summarize(1, hold=1, frames=False)
    assert [(clip.step, clip.stake, clip.stake_margin) for clip in summary.clips] == [(3, 6, 0), (8, 2, 0)]
    np.testing.assert_allclose([clip.credit.values for clip in summary.clips], [GLOVE_VALUES, [0, 0, 2]])
    assert summary.clips[0].credit.exact
    assert summary.clips[1].rewards.tolist() == [0, 0, 2, 0, 0, 6]
    (finding,) = [each for rule in RULES for each in rule([summary])]
    assert "By acting in step 3 of the episode with seed 0, the team earns 6 more" in finding.text


def test_where_nobody_matters_there_are_no_clips():
    summary = ShapleyExplainer(Workshop(lambda working: 1.0), work, 0).summarize(2)
    assert summary.clips == ()
    assert "at none of 6 moments tried in 2 episodes" in str(summary)


def test_the_largest_of_many_noisy_stakes_is_not_overstated():
    team = ShapleyExplainer(Lottery(steps=2), work, 0, players=list("abc"))
    clips = team.summarize(40, 8, hold=1, budget=64, step_budget=2500).clips
    assert np.mean([clip.stake for clip in clips]) == pytest.approx(
        6, abs=1.5
    )  # the best of a first look is 15
    assert np.mean([abs(clip.stake - 6) <= clip.stake_margin for clip in clips]) >= 0.85


def test_players_that_are_switched_off_come_back_or_the_call_says_why_not():
    class Latching(BatchMine):
        def set_absent(self, agents):
            self.off |= np.isin(self.possible_agents, agents)

    (clip,) = ShapleyExplainer(BatchMine(), work).summarize(1, 1, hold=2).clips
    np.testing.assert_allclose(clip.credit.values, 2 * (GLOVE_VALUES + BatchMine.WAGES))
    with pytest.raises(ValueError, match="must switch them on again"):
        ShapleyExplainer(Latching(), work).summarize(1)


def test_a_stock_worlds_shares_and_frames_equal_brute_force():
    def make():
        return simple_spread_v4.parallel_env(N=2, max_cycles=9, render_mode="rgb_array")

    policy = hashing_policy(5)
    clips = ShapleyExplainer(make(), policy).summarize(2, 2, hold=3, seed=5).clips
    assert len(clips) == 2
    for clip in clips:

        def payoff(coalition, clip=clip):
            def choose(step, agent, seen):
                is_out = clip.step <= step < clip.step + 3 and int(agent[-1]) not in coalition
                return 0 if is_out else policy(agent, seen)

            return sum(np.mean(list(rewards.values())) for rewards in play(make(), clip.seed, choose))

        np.testing.assert_allclose(clip.credit.values, by_permutations(payoff, 2), atol=1e-9)
    list(play(env := make(), clip.seed, lambda _, agent, seen: policy(agent, seen), clip.step))
    np.testing.assert_array_equal(clip.frames[clip.step - clip.first_step], env.render())


def test_a_speaker_is_silent_for_the_moment_alone():
    def policy(agent, seen):
        return 1 if agent == "speaker_0" else 2 * int(seen[-2])  # move on hearing the second word

    def make():
        return simple_speaker_listener_v4.parallel_env(max_cycles=6)

    def earned(silent):
        env = make()

        def before_step(step):
            env.unwrapped.world.agents[0].silent = step in silent

        rewards = play(env, 0, lambda _, agent, seen: policy(agent, seen), before_step=before_step)
        return sum(each["speaker_0"] for each in rewards)

    (clip,) = ShapleyExplainer(make(), policy, players=["speaker_0"]).summarize(1, 1, hold=2).clips
    assert clip.stake == pytest.approx(earned(()) - earned((clip.step, clip.step + 1)))
    assert clip.stake != pytest.approx(earned(()) - earned(range(clip.step, 6)))
