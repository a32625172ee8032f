"""Which bad episodes a summary shows."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from sb3_xrl.highlights.clips import ClipBuilder
from sb3_xrl.highlights.offline import OfflineScores
from sb3_xrl.highlights.selection import Place
from sb3_xrl.results import Clip, Failure, Outcomes
from sb3_xrl.results.failure import FAILS, LEAST_GAIN, POOR, STUCK, USUAL
from sb3_xrl.results.wording import counted

# With frames, a clip runs on to the failure if that comes within so many steps.
_MOST_STEPS_SHOWN = 48
MEASURE = "how much another action lowers the chance that the episode goes as badly"


def bad_episodes(
    outcomes: Outcomes, stuck: dict[int, int], scores: OfflineScores, k: int
) -> dict[int, Failure]:
    """Up to ``k`` that failed or got stuck, as unlike each other as may be; without a rule for failure, the worst.

    :param stuck: by episode, its first idle step
    """
    returns, usual = outcomes.returns, np.median(outcomes.returns)
    is_bad = np.isin(np.arange(len(returns)), list(stuck))
    is_bad |= (returns < usual) | (returns == returns.min()) if outcomes.failed is None else outcomes.failed
    by_course: dict[bytes, int] = {}
    for episode in sorted(np.flatnonzero(is_bad).tolist(), key=lambda each: (returns[each], each)):
        by_course.setdefault(scores.records(episode)["fingerprint"].tobytes(), episode)
    episodes = list(by_course.values())
    chosen = episodes[:k] if outcomes.failed is None else _most_unlike(episodes, scores, k)

    def failure(episode: int) -> Failure:
        earned, last = float(returns[episode]), int(outcomes.lengths[episode]) - 1
        has_failed = outcomes.failed is not None and outcomes.failed[episode]
        # Halfway to the usual return; where that is no better, any real gain.
        poor = earned + max((usual - earned) / 2, 0.01 * abs(earned), LEAST_GAIN)
        return Failure(
            kind=STUCK if episode in stuck else FAILS if has_failed else POOR if np.ptp(returns) else USUAL,
            step=min(stuck.get(episode, last), last),
            episode_return=earned,
            poor_return=None if has_failed else float(poor),
        )

    return {episode: failure(episode) for episode in chosen}


def window(builder: ClipBuilder, scores: OfflineScores, place: Place) -> range:
    """The steps of a bad episode's clip: to its end if that is near, and at least a second's worth."""
    usual, length = scores.window(place), len(scores.records(place[0]))
    if builder.settings.has_video and length - usual.start > _MOST_STEPS_SHOWN:
        return usual
    return range(max(min(usual.start, length - min(round(builder.step_rate), _MOST_STEPS_SHOWN)), 0), length)


def with_findings(clip: Clip, fields: dict[str, Any]) -> Clip:
    """:param fields: what ``Measurer.search`` found of its episode"""
    clip = dataclasses.replace(clip, **fields)
    risks = clip.reason.risks if clip.reason and fields["failure"].rescue else None
    return clip.ranked_by(np.nan if clip.what_if is None else risks[0] - risks[1] if risks else 0.0)


def about_choice(outcomes: Outcomes, n_shown: int) -> list[str]:
    """What a reader should know of which episodes are shown."""
    if outcomes.failed is None:
        return [
            "No rule says which episodes are failures, so these are the worst by return. failure= gives one."
        ]
    if not n_shown:
        return [f"None of the {counted(len(outcomes.returns), 'episode')} failed."]
    return []


def _most_unlike(episodes: list[int], scores: OfflineScores, k: int) -> list[int]:
    """The first, and then each time the one whose end is farthest from those of all that were taken."""
    if len(episodes) <= k:
        return episodes
    ends = np.array([[*scores.records(each)["features"][-1], len(scores.records(each))] for each in episodes])
    ends /= ends.std(axis=0) + 1e-9
    chosen, gaps = [0], np.full(len(episodes), np.inf)
    while len(chosen) < k:
        gaps = np.minimum(gaps, np.square(ends - ends[chosen[-1]]).sum(axis=1))
        gaps[chosen] = -1
        chosen.append(int(gaps.argmax()))
    return [episodes[index] for index in chosen]
