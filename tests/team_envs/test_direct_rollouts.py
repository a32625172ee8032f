"""The short cut through a batch gives what separate environments give."""

import numpy as np
import pytest

from sb3_xrl import ShapleyExplainer
from sb3_xrl.envs.antenna_tilt import AntennaTiltEnv, FixedTilts
from sb3_xrl.envs.predator_prey import Chasers, PredatorPreyEnv
from sb3_xrl.shapley import team as rollouts


class Fidgets(Chasers):
    """Draws from NumPy's global generator, but only when far from a teammate."""

    def act_batch(self, agent, observations, noise=None):
        if np.abs(observations[:, 8:12]).max() > 2.2:
            np.random.random()
        return super().act_batch(agent, observations)


def explained(env, policy, **settings):
    team = ShapleyExplainer(env, policy, **settings)
    team.reset(seed=1)
    return team.explain(method="exact", budget=24)


@pytest.mark.parametrize(
    ("env", "policy", "settings"),
    [
        (PredatorPreyEnv(max_cycles=40), Chasers(), {"reward": "sum", "components": False}),
        (PredatorPreyEnv(max_cycles=40), Chasers(), {"absent": 3, "players": ["predator_2", "predator_0"]}),
        (PredatorPreyEnv(max_cycles=40, deterministic=False), Chasers(), {}),
        (
            AntennaTiltEnv(n_users=50),
            FixedTilts(),
            {"absent": {"antenna_0": None, "antenna_1": 2, "antenna_2": 0}},
        ),
    ],
)
def test_it_equals_the_long_ways(env, policy, settings, monkeypatch):
    calls, play = [], rollouts.play_directly
    monkeypatch.setattr(rollouts, "play_directly", lambda *arguments: calls.append(1) or play(*arguments))
    direct = explained(env, policy, **settings)
    assert calls
    calls.clear()
    others = [explained(env, lambda agent, seen: policy(agent, seen), **settings)]
    if direct.exact:
        others.append(explained(env, policy, restore="snapshot", **settings))
    assert not calls
    for other in others:
        assert (direct.exact, direct.n_rollouts, direct.components) == (
            other.exact,
            other.n_rollouts,
            other.components,
        )
        np.testing.assert_allclose(direct.values, other.values, atol=1e-10)
        if direct.components:
            np.testing.assert_allclose(direct.component_values, other.component_values, atol=1e-10)


def test_a_policy_that_draws_only_in_rollouts_is_not_called_exact():
    assert not explained(PredatorPreyEnv(max_cycles=60), Fidgets(), absent=1).exact


def test_a_rollout_past_max_steps_is_refused():
    with pytest.raises(ValueError, match="max_steps=50"):
        explained(PredatorPreyEnv(), Chasers(), max_steps=50)
