"""How the agent does, where it goes wrong, and beside what it falls short."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from sb3_xrl.findings.rule import (
    does_better,
    each,
    each_outcomes,
    is_harm,
    pairs_against,
    return_scale,
    simple_policies,
)
from sb3_xrl.results import Comparison, Finding, Outcomes, Result, Summary
from sb3_xrl.results.comparison import OTHER_ACTIONS, SIMPLE_POLICIES
from sb3_xrl.results.failure import STUCK
from sb3_xrl.results.wording import counted, listed, number, with_margin

# Failing is harm if the rate is surely above the first and a failure was avoidable, or surely above the second.
_OFTEN, _MOSTLY = 0.1, 0.5
_LEAST_EPISODES = 10


def how_it_does(results: Sequence[Result]) -> Iterator[Finding]:
    """An alarm if it fails often, or a simple policy earns more."""
    best = next((pair for pair in simple_policies(results) if does_better(results, pair)), None)
    for index, outcomes in each_outcomes(results):
        fails_often = _fails_often(results, outcomes)
        topic = "It often fails" if fails_often else "A simple policy does better" if best else "How it does"
        earned = with_margin(outcomes.mean_return, outcomes.return_margin)
        text = (
            f"Over {counted(len(outcomes.returns), 'episode')}, it earns {earned} in {number(outcomes.mean_length)} "
            f"steps on average. {outcomes.about_failures}"
        )
        yield Finding(
            kind="performance",
            topic=topic,
            text=f"{text} {gain_of(best)}" if best else text,
            weight=0.9 if fails_often or best else 0.7,
            is_alarm=fails_often or best is not None,
            evidence=index,
        )


def against_simple_policies(results: Sequence[Result]) -> Iterator[Finding]:
    """How far it is ahead of the best of them."""
    for best in simple_policies(results)[:1]:
        name, names = best.names[1], [pair.names[1] for pair in simple_policies(results)]
        is_ahead = best.total_clear and best.total_difference < 0
        lead = with_margin(-best.total_difference, best.total_margin, "" if is_ahead else "+")
        text = (
            f'It earns {lead} more than "{name}"'
            if is_ahead
            else f'It is not shown to beat "{name}" ({lead})'
        )
        is_beaten = does_better(results, best)
        yield Finding(
            kind="simple_policies",
            topic="Against simple policies",
            text=gain_of(best)
            if is_beaten
            else f"{text}, the best of {len(names)} simple ones that were tried.",
            weight=0.25 if is_ahead or is_beaten else 0.75,
            evidence=pairs_against(results, SIMPLE_POLICIES)[0][0],
        )


def last_chance(results: Sequence[Result]) -> Iterator[Finding]:
    """The last moment at which a typical failure could have been avoided."""
    for index, summary in each(results, Summary):
        clips = [clip for clip in summary.clips if clip.failure]
        if not clips:
            continue
        wording = {
            "avoidable": "could have been saved",
            "nothing helps": "could not be saved by anything tried",
        }
        verdicts = Counter(clip.failure.verdict for clip in clips if clip.failure)
        tally = listed(
            f"{count} {wording.get(each, ('was ' if count == 1 else 'were ') + each)}"
            for each, count in verdicts.items()
        )
        has_failed = any(clip.failure and clip.failure.poor_return is None for clip in clips)
        text = f"Of {counted(len(clips), 'failure' if has_failed else 'poor episode')} searched, {tally}."
        saved = [
            (clip.failure.step - clip.step, clip) for clip in clips if clip.failure and clip.failure.rescue
        ]
        if saved:
            lead, clip = sorted(saved, key=lambda each: each[0])[len(saved) // 2]
            when = f"{counted(lead, 'step')} before the end" if lead else "its last"
            reason = clip.reason.with_discount if clip.reason else ""
            text += f" In {clip.place}, the last chance found was step {clip.step:,}, {when}. {reason}"
        is_stuck = any(clip.failure and clip.failure.kind == STUCK for clip in clips)
        yield Finding(
            kind="failures",
            topic="It gets stuck" if is_stuck else "Where it went wrong",
            text=text.strip(),
            weight=0.8 if is_stuck else 0.65 if has_failed else 0.35,
            evidence=index,
        )


def sampled_or_likeliest(results: Sequence[Result]) -> Iterator[Finding]:
    """An alarm if the likeliest actions do worse than the sampled ones, with which it was trained."""
    for index, pair in pairs_against(results, OTHER_ACTIONS):
        own, other = (pair.outcomes[name] for name in pair.names)
        is_alarm = bool(own.settings.get("deterministic")) and does_better(results, pair)
        gap = with_margin(pair.total_difference, pair.total_margin, "+")
        text = (
            f"It earns {number(other.mean_return)} with {pair.names[1]}, and {number(own.mean_return)} with "
        )
        text += f"{pair.names[0]} ({gap} on {counted(len(own.returns), 'shared seed')})."
        yield Finding(
            kind="sampled_actions",
            topic="It needs its randomness" if is_alarm else "Sampled against likeliest actions",
            text=text
            + " Run it with deterministic=False, or train until it no longer depends on chance." * is_alarm,
            weight=0.96 if is_alarm else 0.3 if pair.total_clear else 0.1,
            is_alarm=is_alarm,
            evidence=index,
        )


def against_training(results: Sequence[Result]) -> Iterator[Finding]:
    """An alarm if it earns less than at the end of training, however it picks its actions."""
    others = [pair.outcomes[pair.names[1]] for _, pair in pairs_against(results, OTHER_ACTIONS)]
    for index, outcomes in each_outcomes(results):
        if (then := outcomes.training_returns) is None or min(
            len(then), len(outcomes.returns)
        ) < _LEAST_EPISODES:
            continue
        mean, margin = _mean_and_margin(then)
        now = [
            (each.mean_return, each.return_margin)
            if np.allclose(each.logged_returns, each.returns, atol=1e-4)
            else _mean_and_margin(each.logged_returns)
            for each in (outcomes, *others)
        ]
        # Training sampled its actions, so only a loss with sampled ones too shows that something has changed.
        is_alarm = bool(
            others or not (outcomes.can_sample and outcomes.settings.get("deterministic"))
        ) and all(
            is_harm(mean - earned, np.hypot(margin, error), return_scale(results, mean, earned))
            for earned, error in now
        )
        text = (
            f"It earns {with_margin(*now[0])} here, and earned {with_margin(mean, margin)} in its last "
            f"{len(then)} episodes of training."
        )
        advice = (
            " Check that the environment, its wrappers, its normaliser and its reward are those of training."
        )
        yield Finding(
            kind="training_gap",
            topic="It does worse than in training" if is_alarm else "Now and in training",
            text=text + advice * is_alarm,
            weight=0.95 if is_alarm else 0.15,
            is_alarm=is_alarm,
            evidence=index,
        )


def what_changed(results: Sequence[Result]) -> Iterator[Finding]:
    """An alarm if the agent does worse than its own earlier checkpoint."""
    for index, pair in pairs_against(results, None):
        old, new = (pair.outcomes[name].mean_return for name in pair.names)
        is_worse = is_harm(-pair.total_difference, pair.total_margin, return_scale(results, old, new))
        fails_more = (pair.failure_difference or 0) - (pair.failure_margin or 0) > _OFTEN
        fails_less = -(pair.failure_difference or 0) > (pair.failure_margin or 0)
        is_alarm = bool(pair.settings.get("is_over_time")) and (fails_more or (is_worse and not fails_less))
        yield Finding(
            kind="regression" if is_alarm else "change",
            topic="It has got worse" if is_alarm else "What changed",
            text=pair.sentence,
            weight=0.97 if is_alarm else 0.62,
            is_alarm=is_alarm,
            evidence=index,
        )
        yield from _disagreement(pair.summary, index)


def gain_of(pair: Comparison) -> str:
    """What a simple policy earns beside the agent."""
    gap, seeds = (
        with_margin(pair.total_difference, pair.total_margin),
        len(pair.outcomes[pair.names[0]].returns),
    )
    return f'On {counted(seeds, "shared seed")}, "{pair.names[1]}" earns {gap} more.'


def _disagreement(summary: Summary, index: int) -> Iterator[Finding]:
    for clip in summary.clips[:1]:
        if clip.reason is not None:
            text = f"The largest effect was found at step {clip.step} of {clip.place}: {clip.reason.finding}"
            yield Finding(
                kind="disagreement", topic="Where they disagree", text=text, weight=0.4, evidence=index
            )


def _fails_often(results: Sequence[Result], outcomes: Outcomes) -> bool:
    """Some failures are in the nature of a task, so a low rate needs a rescue to count."""
    least = (outcomes.failure_interval or (0, 0))[0]
    clips = (clip for _, summary in each(results, Summary) for clip in summary.clips)
    return least > _MOSTLY or (least > _OFTEN and any(clip.failure and clip.failure.rescue for clip in clips))


def _mean_and_margin(returns: np.ndarray) -> tuple[float, float]:
    return float(returns.mean()), float(2 * returns.std(ddof=1) / np.sqrt(len(returns)))


RULES = (
    how_it_does,
    against_simple_policies,
    last_chance,
    sampled_or_likeliest,
    against_training,
    what_changed,
)
