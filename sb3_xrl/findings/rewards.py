"""Which terms of the reward pay the agent."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from sb3_xrl.findings.rule import each_outcomes, is_harm, simple_policies
from sb3_xrl.results import Finding, Outcomes, Result
from sb3_xrl.results.wording import counted, number, with_margin

_NEARLY_ALL, _LEAST_EPISODES, _MOST_NAMED = 0.85, 5, 3


def what_pays(results: Sequence[Result]) -> Iterator[Finding]:
    """The term that pays most and the one that costs most, and through which actions."""
    for index, outcomes in each_outcomes(results):
        means = outcomes.component_means
        if len(means) < 2 or not means.any():
            continue
        top, bottom, shares = int(means.argmax()), int(means.argmin()), np.abs(means) / np.abs(means).sum()
        sentences = [
            f"{opening} {outcomes.components[part]}: {with_margin(means[part], outcomes.component_margin[part], '+')} "
            f"an episode, or {means[part] / means[sign * means > 0].sum():.0%} of {whole}{_through(outcomes, part)}."
            for opening, part, sign, whole in (
                ("It is paid most by", top, 1, "its gains"),
                ("It loses most on", bottom, -1, "its losses"),
            )
            if sign * means[part] > 0
        ]
        subject = top if means[top] > 0 else bottom
        yield Finding(
            kind="reward_terms",
            topic="What pays it",
            text=" ".join(sentences),
            weight=0.82 if shares[subject] >= _NEARLY_ALL and means[subject] > 0 else 0.55,
            subject=outcomes.components[subject],
            evidence=index,
        )


def unpaid_terms(results: Sequence[Result]) -> Iterator[Finding]:
    """A term that is always 0. Simple policies may show whether it is a reward or a penalty."""
    rivals = [(pair.names[1], pair.outcomes[pair.names[1]]) for pair in simple_policies(results)]
    for index, outcomes in each_outcomes(results):
        unpaid = np.flatnonzero(~outcomes.component_returns.any(axis=0))
        for part in unpaid[:_MOST_NAMED].tolist():
            name, episodes = outcomes.components[part], counted(len(outcomes.returns), "episode")
            seen = [
                (each.component_means[part], rival)
                for rival, each in rivals
                if each.components == outcomes.components
            ]
            mean, rival = max(seen, key=lambda each: abs(each[0]), default=(0, ""))
            elsewhere = f', while "{rival}" gets {number(mean, "+")} an episode from it' if mean else ""
            yield Finding(
                kind="unpaid_term",
                topic="A penalty that it avoids" if mean < 0 else "A term that never pays",
                text=f"{name} is 0 in all of {episodes}{elsewhere}.",
                weight=0.2 if mean < 0 else 0.86 if mean else 0.8,
                subject=name,
                evidence=index,
            )


def paid_for_failing(results: Sequence[Result]) -> Iterator[Finding]:
    """An alarm if its failures earn more than successes do, its own or a simple policy's."""
    rivals = [pair.outcomes[pair.names[1]] for pair in simple_policies(results)]
    for index, outcomes in each_outcomes(results):
        if outcomes.failed is None:
            continue
        alike = [each for each in (outcomes, *rivals) if each.components == outcomes.components]
        failed, good = (
            outcomes.component_returns[outcomes.failed],
            np.vstack([_successes(each) for each in alike]),
        )
        if min(len(failed), len(good)) < _LEAST_EPISODES or outcomes.failure_interval[0] < 0.1:  # type: ignore[index]
            continue
        totals = failed.sum(axis=1), good.sum(axis=1)
        margin = 2 * np.sqrt(sum(each.var(ddof=1) / len(each) for each in totals))
        earned, usual = (float(each.mean()) for each in totals)
        if is_harm(earned - usual, margin, max(abs(earned), abs(usual))):
            name = outcomes.components[int((failed.mean(axis=0) - good.mean(axis=0)).argmax())]
            through = f", above all from {name}" * (len(outcomes.components) > 1)
            yield Finding(
                kind="reward_loophole",
                topic="The reward pays for failing",
                text=f"Its {len(failed)} failures earn {with_margin(earned - usual, margin)} more{through}, than the "
                f"{len(good)} episodes that did not fail, its own or a simple policy's: {number(earned)} against "
                f"{number(usual)}.",
                weight=1.0,
                subject=name,
                is_alarm=True,
                evidence=index,
            )


def _successes(outcomes: Outcomes) -> np.ndarray:
    failed = True if outcomes.failed is None else outcomes.failed
    return outcomes.component_returns[np.not_equal(outcomes.endings, "cut") & ~np.asarray(failed)]


def _through(outcomes: Outcomes, part: int) -> str:
    """Of the actions on whose steps the term has its overall sign, the one with the most."""
    if outcomes.action_rewards is None:
        return ""
    amounts = outcomes.action_rewards[:, part]
    action = int((amounts * np.sign(amounts.sum())).argmax())
    if amounts.min() < 0 < amounts.max():
        return f", and most on steps with {outcomes.action_names[action]} ({number(amounts[action], '+')})"
    return f", {amounts[action] / amounts.sum():.0%} of it on steps with {outcomes.action_names[action]}"


RULES = (what_pays, unpaid_terms, paid_for_failing)
