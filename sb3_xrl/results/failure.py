"""What became of a search for the last moment at which an episode could have been saved."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from sb3_xrl.results import files
from sb3_xrl.results.wording import counted, number

FAILS, STUCK, POOR, USUAL = "fails", "gets stuck", "ends poorly", "ends as all do"

# Of a return: less is rounding.
LEAST_GAIN = 1e-6


@dataclass(frozen=True, kw_only=True, eq=False)
class Failure(files.Storable):
    """One bad episode.

    :param kind: it "fails", "gets stuck", or where failure is not defined "ends poorly" or "ends as all do"
    :param step: the step with which it ended, or from which it was stuck
    :param poor_return: unless it fails, the return up to which a future counts as no better
    :param verdict: "avoidable", "bad luck", "nothing helps" or "unmeasured"
    :param risk: by step, the share of futures from there that went as badly, under the agent's own play
    :param risk_futures: by step, the futures behind that share; 0 where nothing is left to chance
    :param rescue: the name of the alternative that avoids it, in the clip's ``what_if``
    :param lucky_step: for bad luck, the last step from which most futures went well
    :param longest_hold: the most steps for which another action was kept up
    """

    kind: str
    step: int
    episode_return: float
    poor_return: float | None = None
    verdict: str = "unmeasured"
    risk: Mapping[int, float] = field(default_factory=dict)
    risk_futures: Mapping[int, int] = field(default_factory=dict)
    rescue: str | None = None
    lucky_step: int | None = None
    longest_hold: int = 0

    def told(self, key_step: int) -> str:
        """What happened, and what the search found."""
        happened = {
            FAILS: f"The episode fails at step {self.step:,}.",
            STUCK: f"The agent is stuck from step {self.step:,}.",
            POOR: f"With a return of {number(self.episode_return)}, this is among the worst episodes.",
            USUAL: f"Like every other episode, it earns {number(self.episode_return)}.",
        }[self.kind]
        bad, helped = "fails", "got it out" if self.kind == STUCK else "avoided that"
        if self.poor_return is not None:
            is_any_gain = self.poor_return - self.episode_return < 2 * LEAST_GAIN
            bad = "earns no more" if is_any_gain else f"earns {number(self.poor_return)} or less"
            helped = "raised its return" + f" above {number(self.poor_return)}" * (not is_any_gain)
        if self.verdict == "avoidable":
            later = min((step for step in self.risk if step > key_step), default=key_step)
            gap = f" The budget ran out before steps {key_step + 1:,} to {later - 1:,} were tried."
            text = f"{happened} Step {key_step:,} is the last at which an action that was tried {helped}."
            return text + gap * (later > key_step + 1)
        if self.lucky_step is not None:
            return (
                f"{happened} That was bad luck: from step {self.lucky_step:,} it {bad} in only "
                f"{self.risk[self.lucky_step]:.0%} of futures, and no other action clearly lowered that."
            )
        if self.verdict == "nothing helps":
            return (
                f"{happened} Nothing that was tried helps: other actions were tried at "
                f"{counted(len(self.risk), 'step')}, and kept up for as many as {self.longest_hold:,}."
            )
        return f"{happened} Whether another action would have avoided that is unmeasured."
