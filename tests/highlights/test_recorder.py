"""Selection in one pass, against selection among all states at once."""

import gc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sb3_xrl import HighlightsRecorder, summarize
from sb3_xrl.highlights.clips import Moment
from tests.highlights.test_summarize import places, play
from tests.worlds import Painted, stakes_model

pytestmark = pytest.mark.filterwarnings("ignore:Only")


@pytest.fixture(scope="module")
def model():
    return stakes_model()


class Scripted(Painted):
    def __init__(self, episodes):
        super().__init__()
        self.episodes = episodes

    def stakes_of(self, seed):
        return np.float32([*self.episodes[seed % len(self.episodes)], 0])


def both_ways(model, episodes, **arguments):
    recorder = HighlightsRecorder(Scripted(episodes), model, **arguments)
    play(recorder, model, range(len(episodes)))
    return recorder.summary(), summarize(model, Scripted(episodes), len(episodes), **arguments)


@pytest.mark.parametrize("method", ["highlights", "div", "frequency"])
@settings(max_examples=20)
@given(st.integers(0, 10**6), st.integers(1, 4), st.integers(0, 2), st.integers(0, 2), st.booleans())
def test_the_recorder_keeps_the_clips_that_summarize_finds(model, method, seed, k, before, after, ramps):
    rng = np.random.default_rng(seed)
    episodes = [(np.sort if ramps else np.array)(rng.random(rng.integers(1, 30))) for _ in range(3)]
    online, offline = both_ways(model, episodes, k=k, before=before, after=after, gap=1, method=method)
    # Under "div" a late state can displace clips whose rivals are gone, so only the best clip is certain.
    count = 1 if method == "div" else k
    assert places(online)[:count] == places(offline)[:count]
    for ours, theirs in zip(online.clips[:count], offline.clips[:count], strict=True):
        np.testing.assert_array_equal(ours.frames, theirs.frames)


def test_a_rising_danger_is_shown_at_its_peak(model):
    online, _ = both_ways(model, [np.linspace(0, 1, 60)], k=3)
    assert places(online) == [(0, 59), (0, 43), (0, 27)]


def test_under_div_a_repeat_gives_way_to_another_kind_of_state(model):
    online, offline = both_ways(model, [[0.9], [0.5]] + [[0.9]] * 40, k=2, method="div")
    assert places(online) == places(offline) == [(0, 0), (1, 0)]


def test_memory_does_not_grow_with_a_danger_that_never_stops_rising(model):
    recorder = HighlightsRecorder(Scripted([np.linspace(0, 1, 900)]), model, k=2)
    recorder.reset(seed=0)
    gc.collect()
    before = sum(type(each) is Moment for each in gc.get_objects())
    for _ in range(899):
        recorder.step(1)
    assert sum(type(each) is Moment for each in gc.get_objects()) - before < 70
