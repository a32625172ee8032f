"""A model and its buffer, as the first release wrote them. Never write these files again."""

from pathlib import Path

import numpy as np

from sb3_xrl import SQDDPG
from sb3_xrl.envs.predator_prey import PredatorPreyEnv

STORED = Path(__file__).with_name("stored")


def test_a_stored_model_gives_its_recorded_actions_and_values():
    model = SQDDPG.load(STORED / "team.zip")
    with np.load(STORED / "answers.npz") as answers:
        seen, actions, values = answers["observations"], answers["actions"], answers["values"]
    np.testing.assert_array_equal(model.predict(seen, deterministic=True)[0], actions)
    np.testing.assert_array_equal(model.act_batch("predator_1", seen[:, 1]), actions[:, 1])
    np.testing.assert_allclose(model.learned_shapley_values(seen), values, atol=1e-5)


def test_a_stored_model_trains_on_from_its_stored_buffer():
    model = SQDDPG.load(STORED / "team.zip", PredatorPreyEnv(n_predators=2, n_obstacles=0, max_cycles=15))
    model.load_replay_buffer(STORED / "buffer.pkl")
    assert model.replay_buffer.full
    steps, updates = model.num_timesteps, model._n_updates
    model.learn(200, reset_num_timesteps=False)
    assert model.num_timesteps == steps + 200
    assert model._n_updates >= updates + 20
