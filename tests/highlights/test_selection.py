import itertools

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from sb3_xrl.highlights import selection

EPISODES = st.lists(
    st.lists(st.sampled_from([np.nan, 0.0, 1.0, 2.0, 3.0, 4.0]), min_size=1, max_size=5),
    min_size=1,
    max_size=3,
)


def eligible(episodes):
    return {
        (e, t): value for e, row in enumerate(episodes) for t, value in enumerate(row) if not np.isnan(value)
    }


def apart(places, spacing):
    return all(a[0] != b[0] or abs(a[1] - b[1]) >= spacing for a, b in itertools.combinations(places, 2))


@given(EPISODES, st.integers(1, 4), st.integers(1, 4), st.booleans())
def test_offline_takes_the_best_of_all_allowed_sets(episodes, k, spacing, diverse):
    values = eligible(episodes)

    def alike(a, b):
        return diverse and a[1] == b[1]

    ranked = sorted(values, key=lambda place: (-values[place], place))
    allowed = [
        places
        for size in range(k + 1)
        for places in itertools.combinations(ranked, size)
        if apart(places, spacing) and not any(alike(a, b) for a, b in itertools.combinations(places, 2))
    ]
    best = min(allowed, key=lambda places: [*map(ranked.index, places), np.inf])
    chosen = selection.select_offline(
        list(map(np.array, episodes)), k, spacing, lambda place, taken: any(alike(place, t) for t in taken)
    )
    assert chosen == list(best)


@given(EPISODES, st.integers(1, 4), st.integers(1, 4))
def test_online_follows_the_published_algorithm(episodes, k, spacing):
    online, kept = selection.OnlineSelection(k, spacing), []
    for e, row in enumerate(episodes):
        cool_down = 0
        for t, value in enumerate(row):
            cool_down = max(cool_down - 1, 0)
            enters = not cool_down and not np.isnan(value) and (len(kept) < k or value > min(kept))
            if enters:
                kept, cool_down = sorted([*kept, value])[-k:], spacing
            assert online.offer((e, t), value) == enters
    assert sorted(online.chosen.values()) == kept
    assert apart(online.chosen, spacing)


@given(EPISODES, st.integers(1, 4))
def test_without_spacing_online_equals_offline(episodes, k):
    online = selection.OnlineSelection(k, 1)
    for place, value in eligible(episodes).items():
        online.offer(place, value)
    assert set(online.chosen) == set(selection.select_offline(list(map(np.array, episodes)), k, 1))


def test_online_a_state_must_beat_the_one_it_resembles():
    online = selection.OnlineSelection(3, 1)
    online.offer((0, 0), 2.0)
    assert not online.offer((0, 1), 1.0, lambda: [(0, 0)])
    assert online.offer((0, 2), 3.0, lambda: [(0, 0)])
    assert online.chosen == {(0, 2): 3.0}


def test_the_threshold_is_the_third_percentile_of_pairwise_distances():
    # For uniform points on [0, 1], P(distance < d) = 1 - (1 - d)^2.
    threshold = selection.diversity_threshold(np.linspace(0, 1, 1_000)[:, None])
    assert abs(threshold - (1 - np.sqrt(0.97))) < 0.0015
