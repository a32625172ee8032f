"""Calling a function on an environment that lives in a ``SubprocVecEnv``'s worker."""

from __future__ import annotations

import pickle
from collections.abc import Callable
from typing import Any

import cloudpickle


def call_in_worker(venv: Any, lane: int, function: Callable[[Any], Any], bare: Callable[[], Any]) -> Any:
    """``function(env)``, with its error raised here and the worker left alive.

    :param bare: gives the answer for an environment without any wrapper, which cannot be reached
    """
    if not venv.env_is_wrapped(_Request(cloudpickle.dumps(function)), [lane])[0]:
        return bare()
    answer, error = pickle.loads(venv.env_method("answer_once", indices=[lane])[0])
    if error is not None:
        raise error
    return answer


class _Request:
    """Stands in for the class in ``env_is_wrapped``, the only command that shows the environment to its argument."""

    def __init__(self, function: bytes) -> None:
        self._function = function

    def __instancecheck__(self, env: Any) -> bool:
        def answer_once() -> bytes:
            del env.answer_once
            try:
                return cloudpickle.dumps((pickle.loads(self._function)(env), None))
            except Exception as error:
                return cloudpickle.dumps((None, error))

        env.answer_once = answer_once
        return True
