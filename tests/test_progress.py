import io
import sys
import threading
import time
import warnings

import gymnasium as gym
import pytest
from stable_baselines3 import DQN

from sb3_xrl import check_decomposition, compare, decompose, evaluate, summarize, what_if
from sb3_xrl.utils import progress as module
from sb3_xrl.utils.progress import progress


@pytest.fixture
def clock(monkeypatch):
    """Seconds on the bars' clock, which the test sets."""
    now = [0.0]
    monkeypatch.setattr(module.Progress, "_seconds", lambda self: now[0])
    monkeypatch.setattr(module, "_REDRAW_SECONDS", 0.002)
    return now


def wait_for(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


@pytest.mark.parametrize("show", [None, True, False])
def test_over_an_hour_is_said_once_with_the_remedy(clock, show):
    with progress(show, "Playing", 1000, "lower n_episodes") as bar:
        clock[0] = 10
        with warnings.catch_warnings(action="error"):
            bar.update(3)  # 55 minutes
        clock[0] = 40
        with pytest.warns(UserWarning, match="Playing: about 2.8 hours left. To shorten it, lower n_ep"):
            bar.update(1)
        with warnings.catch_warnings(action="error"):
            bar.update(0)


@pytest.mark.parametrize(
    ("is_terminal", "expected"),
    [(True, "0/10 [00:00, up to 24 s left]"), (False, "Playing: 20% after 6 s, up to 24 s left\n")],
)
def test_it_appears_though_nothing_is_counted(clock, monkeypatch, is_terminal, expected):
    screen, threads = io.StringIO(), set(threading.enumerate())
    screen.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", screen)
    with progress(None, "Playing", 10) as bar:
        bar.under_way = 2
        time.sleep(0.02)
        assert not screen.getvalue()
        clock[0] = 6
        wait_for(lambda: expected[-20:] in screen.getvalue())
    assert screen.getvalue().endswith("\n")
    assert is_terminal or screen.getvalue() == expected
    assert not [each for each in set(threading.enumerate()) - threads if "keep_showing" in each.name]


def test_every_call_for_one_agent_names_what_shortens_it(monkeypatch):
    env = gym.make("CartPole-v1")
    model = DQN("MlpPolicy", env, buffer_size=1, seed=0, policy_kwargs={"net_arch": [4]})
    critic = decompose(model, env, 100)
    monkeypatch.setattr(module, "_SECONDS_BEFORE_WARNING", 0)
    monkeypatch.setattr(module, "_LONG_SECONDS", 0)
    for call, remedy in [
        (lambda: evaluate(model, env, 40), "n_episodes"),
        (lambda: evaluate(model, env, 1), "Evaluating: up to .* n_episodes"),
        (lambda: what_if(model, env, seed=0, step=1), "budget"),
        (lambda: summarize(model, env, 2, frames=False), "n_episodes"),
        (lambda: compare({"a": model, "b": model}, env, 2), "n_episodes"),
        (lambda: decompose(model, env, 100), "total_timesteps"),
        (lambda: check_decomposition(critic, env), "n_episodes"),
    ]:
        with warnings.catch_warnings():
            warnings.filterwarnings("error", ".*To shorten it")
            with pytest.raises(UserWarning, match=remedy):
                call()
