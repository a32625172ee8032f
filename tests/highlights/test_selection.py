import itertools

import numpy as np
from hypothesis import given, settings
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


LONG_EPISODES = st.lists(
    st.lists(st.sampled_from([np.nan, *map(float, range(9))]), min_size=1, max_size=25),
    min_size=1,
    max_size=3,
)


@settings(max_examples=400)
@given(LONG_EPISODES, st.integers(1, 4), st.integers(1, 5), st.booleans(), st.booleans())
def test_dropping_all_but_the_contenders_never_changes_the_choice(episodes, k, spacing, side_by_side, ramps):
    episodes = [np.sort(row) if ramps else np.array(row) for row in episodes]
    values, kept, latest = eligible(episodes), [], {}
    places = [(e, t) for e, row in enumerate(episodes) for t in range(len(row))]
    for e, t in sorted(places, key=lambda place: place[::-1] if side_by_side else place):
        latest[e] = t
        if t == len(episodes[e]) - 1:
            del latest[e]
        kept += [(e, t)] if (e, t) in values else []
        kept = selection.contenders(
            sorted(kept, key=lambda place: (-values[place], place)), k, spacing, latest
        )
        assert len(kept) <= k * (4 * spacing - 3)
    assert kept == selection.select_offline(episodes, k, spacing)


def test_the_threshold_is_the_third_percentile_of_pairwise_distances():
    # For uniform points on [0, 1], P(distance < d) = 1 - (1 - d)^2.
    threshold = selection.diversity_threshold(np.linspace(0, 1, 1_000)[:, None])
    assert abs(threshold - (1 - np.sqrt(0.97))) < 0.0015
