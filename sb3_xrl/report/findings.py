"""What the results say, in plain words."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from sb3_xrl.results import Clip, Contrast, Decomposition, Faithfulness, Result, ShapleyValues, Summary

# A player adds nothing if its whole interval lies within this share of the largest value.
_NEGLIGIBLE = 0.05
_MOST_NAMES = 5


class Finding(NamedTuple):
    """A topic, what was found, and whether the reader should beware."""

    topic: str
    text: str
    warning: bool = False


def findings(results: Sequence[Result]) -> Iterator[Finding]:
    """The findings about one agent or team."""
    has_bars = False
    for result in results:
        if states := _states_with_bars(result):
            has_bars = True
            yield _priorities(states)
        match result:
            case Summary(clips=(first, *_)) if result.method != "frequency":
                yield Finding(
                    "When it matters",
                    f"The most important moment found among {result.n_states:,} states is step {first.step} of "
                    f"episode {first.episode}. There the agent takes {first.action_name}.",
                )
            case Summary():
                yield Finding(
                    "What it does",
                    f"The clips show {len(result.clips)} random states out of {result.n_states:,}.",
                )
            case Contrast():
                yield Finding("Why this action", str(result))
            case Faithfulness():
                yield _trust(result)
                is_wrong = result.contrast_verdict == "unfaithful"
                yield Finding("How far to trust “why not”", result.about_contrasts, is_wrong)
            case ShapleyValues():
                yield _credit(result)
    if has_bars and not any(isinstance(result, Faithfulness) for result in results):
        yield Finding(
            "How far to trust it", "The bars are estimates, and this report holds no check of them.", True
        )


def _states_with_bars(result: Result) -> list[Decomposition]:
    if isinstance(result, Summary | Clip):
        return [why for clip in getattr(result, "clips", [result]) if (why := clip.decomposition) is not None]
    if isinstance(result, Decomposition):
        return [result[row] for row in range(len(result.action))] if result.is_batch else [result]
    return []


def _priorities(states: list[Decomposition]) -> Finding:
    names = states[0].components
    expected = np.mean([why.q_values[why.action] for why in states], axis=0)
    stakes = np.mean([np.ptp(why.q_values[why.open_actions], axis=0) for why in states], axis=0)
    where = "In this state" if len(states) == 1 else f"In these {len(states)} states"
    if not expected.any():
        return Finding(
            "What it cares about", f"{where} the agent expects nothing at all. Is it trained?", True
        )
    largest = int(np.abs(expected).argmax())
    text = (
        f"{where}, the largest part of what the agent expects is a {'gain' if expected[largest] > 0 else 'loss'} "
        f"from {names[largest]} ({abs(expected[largest]) / np.abs(expected).sum():.0%} of all parts)."
    )
    if stakes.any():
        text += f" Its actions differ most in {names[stakes.argmax()]}."
    return Finding("What it cares about", text)


def _trust(trust: Faithfulness) -> Finding:
    text = trust.about_bars
    if np.isfinite(trust.relative_bias):
        episodes = len(np.unique(trust.episode))
        text += f" Over {episodes:,} episodes, their averages are off by {trust.relative_bias:.1%}."
    return Finding("How far to trust it", text, not trust.faithful)


def _credit(credit: ShapleyValues) -> Finding:
    values, margins = credit.values, credit.margin
    topic = {"global": "Who earns it, overall", "state": "Who earns it, here"}.get(credit.scope)
    if topic is None:
        topic, values, margins = "Who earns it, in one episode", values[0], margins[0]
    players = np.array([str(player) for player in credit.players])
    best = int(values.argmax())
    if np.isnan(margins).any():
        text = (
            "The error of these values is unknown, so they rank no one. Use more episodes or a larger budget."
        )
        return Finding(topic, text, True)
    # The sum of two margins bounds the margin of their difference, however the errors are correlated.
    level = values + margins >= values[best] - margins[best] - 1e-9 * abs(values[best])
    idle = np.abs(values) + margins <= _NEGLIGIBLE * np.abs(values).max()
    harmful = (values + margins < 0) & ~idle
    if not (values - margins > 0).any():
        sentences = ["No player is shown to add to the team's return."]
    elif level.sum() == 1:
        share = values[best] / values.clip(min=0).sum()
        sentences = [f"{players[best]} carries the team most, with {share:.0%} of the positive credit."]
    else:
        sentences = [f"No one player is shown to lead: {_listed(players[level])} cannot be told apart."]
    if idle.any():
        sentences.append(f"{_listed(players[idle])} {'adds' if idle.sum() == 1 else 'add'} next to nothing.")
    if harmful.any():
        verb = "acts" if harmful.sum() == 1 else "act"
        sentences.append(f"On average, the return is lower when {_listed(players[harmful])} {verb}.")
    return Finding(topic, " ".join(sentences))


def _listed(names: Iterable[str]) -> str:
    names = list(names)
    if len(names) > _MOST_NAMES:
        names[_MOST_NAMES - 1 :] = [f"{len(names) - _MOST_NAMES + 1} others"]
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
