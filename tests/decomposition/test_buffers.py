import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from sb3_xrl import RDDQN
from sb3_xrl.decomposition import ComponentReplayBuffer, DictComponentReplayBuffer
from tests.worlds import mine

ENDINGS = st.sampled_from(["goes on"] * 3 + ["terminated", "time limit", "cut"])


@given(
    endings=st.lists(st.tuples(ENDINGS, ENDINGS), min_size=2, max_size=20),
    n_steps=st.integers(1, 4),
    layout=st.sampled_from(["plain", "dict", "saving memory"]),
)
def test_samples_equal_a_walk_through_the_same_environments_steps(endings, n_steps, layout):
    box, is_dict = spaces.Box(0, 1e4, (1,)), layout == "dict"
    buffer = (DictComponentReplayBuffer if is_dict else ComponentReplayBuffer)(
        24,
        spaces.Dict(x=box) if is_dict else box,
        spaces.Discrete(2),
        n_envs=2,
        optimize_memory_usage=layout == "saving memory",
        components=("a", "b"),
        gamma=0.5,
        n_steps=n_steps,
    )
    endings = [
        [e if e in ("terminated", "time limit") or "cut" not in row else "cut" for e in row]
        for row in endings
    ]
    for time, row in enumerate(endings):
        ids = np.float32([[time], [1000 + time]])
        following = ids + [[1 if ending == "goes on" else 0.5] for ending in row]
        infos = [
            {"reward_components": {"b": -1.0, "a": float(i)}, "TimeLimit.truncated": ending == "time limit"}
            for (i,), ending in zip(ids, row, strict=True)
        ]
        dones = np.isin(row, ["terminated", "time limit"])
        buffer.add(
            *({"x": o} if is_dict else o for o in (ids, following)), np.zeros(2), ids[:, 0] - 1, dones, infos
        )
        if "cut" in row:
            buffer.cut_episodes()
    np.random.seed(0)
    batch = buffer.sample(40)
    starts, ends = (o["x"] if is_dict else o for o in (batch.observations, batch.next_observations))
    for start, end, rewards, discount in zip(starts, ends, batch.rewards, batch.discounts, strict=True):
        lane, time = divmod(int(start), 1000)
        expected = np.zeros(2)
        for taken in range(min(n_steps, len(endings) - time)):
            expected += 0.5**taken * np.array([int(start) + taken, -1])
            if (ending := endings[time + taken][lane]) != "goes on":
                break
        assert rewards.ravel().tolist() == expected.tolist()
        assert discount == (0 if ending == "terminated" else 0.5 ** (taken + 1))
        if ending != "terminated":
            assert end == start + taken + (1 if ending == "goes on" else 0.5)


def test_components_sum_to_the_scaled_and_clipped_reward():
    env = VecNormalize(make_vec_env(mine, 1), clip_reward=0.5)
    buffer = RDDQN("RDMlpPolicy", env, learning_starts=300, buffer_size=300, seed=0).learn(300).replay_buffer
    learned = env.normalize_reward(buffer.rewards[:, 0])
    assert 0 < np.mean(np.abs(learned) == 0.5) < 1
    assert buffer._get_samples(np.arange(300), env).rewards.sum(dim=(1, 2)).numpy() == pytest.approx(
        learned, abs=1e-6
    )
