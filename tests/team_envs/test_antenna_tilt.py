import math
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import pdist

from sb3_xrl.envs.antenna_tilt import AntennaTiltEnv, FixedTilts
from sb3_xrl.envs.antenna_tilt.propagation import path_loss

UP, KEEP, DOWN = range(3)


def open_field(layout, tilts=(4, 4, 4), **settings):
    env = AntennaTiltEnv(layout, **{"indoor_share": 0, "shadowing_db": 0} | settings)
    env.reset(seed=0, options={"tilts": tilts})
    return env


def keep(env):
    return env.step(dict.fromkeys(env.agents, KEEP))


def test_a_link_budget_worked_out_on_paper():
    """A user 400 m straight ahead of antenna 0, at 2,000 MHz.

    Loss: 46.3 + 111.905 - 20.801 - 0.047 + 35.041 log(0.4) = 123.413 dB. The mast is atan(30.5 / 400) = 4.360
    degrees up, so a tilt of 4 costs 12 (0.360 / 6.2)^2 = 0.041 dB. RSRP: 18.239 + 18 - 0.041 - 123.413 = -87.215.
    The two other sectors are 30 dB weaker, -117.215 each, and noise is -123.239. Together: -113.693.
    """
    env = open_field([(400, 0)])
    users = env.users()
    assert (users.antennas[0], users.served[0]) == (0, True)
    assert users.rsrp_dbm[0] == pytest.approx(-87.215, abs=0.005)
    assert users.sinr_db[0] == pytest.approx(26.478, abs=0.005)
    observations, rewards, *_ = keep(env)
    assert rewards["antenna_1"] == 1
    np.testing.assert_allclose(observations["antenna_0"], [11.478 / 25, 4.785 / 48, -3.5 / 7.5], atol=1e-3)
    # Fully down, the vertical pattern is at its floor of 18 dB.
    assert open_field([(400, 0)], (15, 4, 4)).users().rsrp_dbm[0] == pytest.approx(-105.174, abs=0.005)


def test_path_loss_in_both_bands_and_its_floor():
    # 900 MHz, 1 km: 69.55 + 77.283 - 20.801 - 0.016. 150 MHz, 35 m: Hata gives 54.7, and free space 46.9.
    assert path_loss(np.array([1000.0]), 900)[0] == pytest.approx(126.016, abs=0.005)
    assert path_loss(np.array([35.0]), 150)[0] == pytest.approx(54.71, abs=0.02)
    assert path_loss(np.array([1.0]), 2000)[0] == pytest.approx(38.47, abs=0.01)
    near, at_least = open_field([(0, 0), (35, 0)]).users().rsrp_dbm
    assert near == at_least


def plain_budget(user, stations, tilts, off):
    """The formulas once more, one number at a time."""
    received = {}
    for antenna, tilt in enumerate(tilts):
        dx, dy = np.subtract(user, stations[antenna // 3])
        distance = max(math.hypot(dx, dy), 35)
        azimuth = (math.degrees(math.atan2(dy, dx)) - 120 * (antenna % 3) + 180) % 360 - 180
        elevation = math.degrees(math.atan2(30.5, distance))
        gain = 18 - min(12 * (azimuth / 65) ** 2, 30) - min(12 * ((elevation - tilt) / 6.2) ** 2, 18)
        if antenna not in off:
            received[antenna] = 18.2391 + gain - (137.3568 + 35.0413 * math.log10(distance / 1000))
    best = max(received.values())
    unwanted = sum(10 ** (power / 10) for power in received.values()) - 10 ** (best / 10) + 10**-12.32391
    return received, best, best - 10 * math.log10(unwanted)


@given(st.integers(0, 10**6), st.sets(st.integers(0, 5), max_size=5))
def test_several_stations_interfere_as_the_formulas_say(seed, off):
    rng, stations = np.random.default_rng(seed), [(-250, 0), (300, 100)]
    places, tilts = rng.uniform(-900, 900, (8, 2)), rng.integers(16, size=6)
    env = open_field(places, tilts, stations=stations)
    env.set_absent([f"antenna_{index}" for index in off])
    users, served = env.users(), 0
    for index, place in enumerate(places):
        received, rsrp, sinr = plain_budget(place, stations, tilts, off)
        assert received[users.antennas[index]] == pytest.approx(rsrp, abs=1e-3)
        assert (users.rsrp_dbm[index], users.sinr_db[index]) == pytest.approx((rsrp, sinr), abs=1e-2)
        served += sinr >= 3 and rsrp >= -108
    assert keep(env)[1]["antenna_0"] == pytest.approx(served / 8)


def test_a_user_needs_both_quality_and_strength():
    between_sectors, far = (200, 346.41), (1500, 0)
    users = open_field([between_sectors, far, (1200, 0)]).users()
    assert (users.sinr_db >= 3).tolist() == [False, True, True]
    assert (users.rsrp_dbm >= -108).tolist() == [True, False, True]
    assert users.served.tolist() == [False, False, True]


def test_walls_and_shadows_have_their_distributions():
    crowd = [(400, 0)] * 4000
    users = open_field(crowd, indoor_share=0.5).users()
    walls = -87.215 - users.rsrp_dbm
    assert users.indoors.mean() == pytest.approx(0.5, abs=0.03)
    assert np.abs(walls[~users.indoors]).max() < 0.01
    assert (walls[users.indoors].min(), walls[users.indoors].max()) == pytest.approx((4, 15), abs=0.05)
    users = open_field(crowd, shadowing_db=7).users()
    assert (users.rsrp_dbm.mean(), users.rsrp_dbm.std()) == pytest.approx((-87.2, 7), abs=0.3)
    assert not users.antennas.any()  # sectors of one mast share their shadows


def test_reports_and_components_add_up_from_the_users():
    env = AntennaTiltEnv()
    env.reset(seed=1)
    _, rewards, _, _, infos = env.step({"antenna_0": UP, "antenna_1": DOWN, "antenna_2": KEEP})
    users = env.users()
    for index, info in enumerate(infos.values()):
        own = users.antennas == index
        expected = [own.sum(), users.served[own].sum(), users.sinr_db[own].mean(), users.rsrp_dbm[own].mean()]
        assert [info[key] for key in ("users", "served", "sinr_db", "rsrp_dbm")] == pytest.approx(expected)
        assert env.state()[index] == pytest.approx([info["tilt"], *expected])
    assert info["reward_components"]["indoor"] == pytest.approx((users.served & users.indoors).mean())
    assert rewards["antenna_0"] == pytest.approx(users.served.mean())
    assert env.coverage([[env.state()[:, 0]] * 2]) == pytest.approx(np.full((1, 2), users.served.mean()))


def test_an_absent_antenna_hands_its_users_over():
    env = open_field([(300, 300), (400, 0)])
    assert env.users().antennas.tolist() == [0, 0]
    env.set_absent(["antenna_0"])
    observations, rewards, _, _, infos = env.step(dict.fromkeys(env.agents, DOWN))
    assert env.users().antennas[0] == 1
    assert (rewards["antenna_0"], infos["antenna_0"]["users"], infos["antenna_0"]["tilt"]) == (0.5, 0, 4)
    assert observations["antenna_0"][:2].tolist() == [-1, -1]
    env.set_absent(["antenna_1", "antenna_2"])
    observations, rewards, *_ = keep(env)
    assert rewards["antenna_0"] == 0
    assert all(env.observation_space(agent).contains(seen) for agent, seen in observations.items())
    env.reset(options={"tilts": (4, 4, 4)})
    assert keep(env)[1]["antenna_0"] == 1
    with pytest.raises(ValueError, match="list of the agents"):
        env.set_absent("antenna_0")


def test_tilts_move_a_degree_within_their_range_for_20_steps():
    env, tilts = open_field("balanced", (1, 7, 14)), []
    while env.agents:
        *_, truncated, _ = env.step({"antenna_0": UP, "antenna_1": KEEP, "antenna_2": DOWN})
        tilts.append(env.state()[:, 0].tolist())
    assert (tilts, all(truncated.values())) == ([[0, 7, 15]] * 20, True)
    starts = {info["tilt"] for seed in range(40) for info in env.reset(seed=seed)[1].values()}
    assert starts == set(range(16))


@pytest.mark.parametrize(
    ("layout", "counts"), [("balanced", [20, 20, 20]), ("unbalanced", [4, 8, 16]), ((1, 0, 2), [1, 0, 2])]
)
def test_arcs_hold_their_users_at_400_metres(layout, counts):
    env = open_field(layout)
    assert env.state()[:, 1].tolist() == counts
    x, y = env.users().positions.T
    np.testing.assert_allclose(np.hypot(x, y), 400, rtol=1e-6)
    assert np.abs((np.degrees(np.arctan2(y, x)) + 60) % 120 - 60).max() == pytest.approx(15, abs=1e-3)


def test_the_uniform_layout_fills_a_map_that_grows_with_the_stations():
    env = AntennaTiltEnv()
    env.reset(seed=0)
    places = env.users().positions
    assert (places.shape, env.map_size) == ((500, 2), 1000)
    assert 490 < np.abs(places).max() <= 500
    env = AntennaTiltEnv(stations=7)
    assert (len(env.possible_agents), env.map_size) == (21, 2000)
    assert np.isclose(np.sort(pdist(env.stations)), 500).sum() == 12


def test_fixed_tilts_get_there():
    env, policy = AntennaTiltEnv("balanced"), FixedTilts({"antenna_0": 0, "antenna_1": 6, "antenna_2": 15})
    observations, _ = env.reset(seed=0)
    while env.agents:
        observations, *_ = env.step({agent: policy(agent, seen) for agent, seen in observations.items()})
    assert env.state()[:, 0].tolist() == [0, 6, 15]


@pytest.mark.parametrize("tilts", [[0, 6, 15], 4.5, {"antenna_0": 16}])
def test_tilts_that_the_script_cannot_keep_are_refused(tilts):
    with pytest.raises(ValueError, match="dict of them by agent"):
        FixedTilts(tilts)


def test_rows_of_a_batch_share_their_users():
    env, states, rewards = AntennaTiltEnv(n_users=5000), [], []
    for seed in (0, 1):
        env.reset(seed=seed)
        states.append(env.get_state())
        rewards.append(env.step(dict.fromkeys(env.agents, KEEP))[1]["antenna_0"])
    tracemalloc.start()
    batch = env.make_batch(states * 100, [env.np_random] * 200, np.zeros((200, 3), dtype=bool))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * sum(array.nbytes for array in states[0].arrays.values())
    batch.keep(np.array([3, 4, 199]))
    parts, _ = batch.step(dict.fromkeys(env.agents, np.full(3, KEEP)))
    assert parts[:, 0].sum(axis=1).tolist() == [rewards[1], rewards[0], rewards[1]]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"layout": "ring"}, "layout must be"),
        ({"layout": (0, 0, 0)}, "not all 0"),
        ({"layout": 5}, "layout must be"),
        ({"layout": "balanced", "n_users": 9}, "uniform layout"),
        ({"layout": "balanced", "map_size": 100}, "to hold the stations and users"),
        ({"stations": 0}, "stations"),
        ({"frequency": 3500}, "150 to 2000"),
        ({"indoor_share": 50}, "indoor_share"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(ValueError, match=message):
        AntennaTiltEnv(**settings)


@pytest.mark.parametrize("tilts", [(1, 2), (1, 2, 16), (1, 2, 3.5)])
def test_bad_tilts_are_refused(tilts):
    with pytest.raises(ValueError, match="3 whole numbers"):
        open_field("balanced", tilts)
