"""Rewrites saved models and statistics as gym, NumPy 1 and an earlier Python would have written them."""

import base64
import io
import json
import pickle
import sys
import types
import zipfile
from unittest import mock

import numpy as np
from gymnasium import spaces

# A function whose code object has too few fields for this Python, as in a schedule that cloudpickle saved in 3.7.
OLD_FUNCTION = b"ctypes\nCodeType\n(I1\nI0\nI1\ntR."
# What gym 0.18's spaces kept, beside shape, dtype and a generator.
FIELDS = {
    spaces.Box: ("box", ["low", "high", "bounded_below", "bounded_above"]),
    spaces.Discrete: ("discrete", ["n"]),
    spaces.MultiDiscrete: ("multi_discrete", ["nvec"]),
    spaces.MultiBinary: ("multi_binary", ["n"]),
    spaces.Dict: ("dict", ["spaces"]),
}


class RandomNumberGenerator:
    """gym 0.22's subclass of NumPy's generator, which pickled itself through a static method."""

    __module__ = "gym.utils.seeding"

    @staticmethod
    def _generator_ctor(name):
        raise NotImplementedError

    def __reduce__(self):
        return self._generator_ctor, ("PCG64",), np.random.default_rng(0).bit_generator.state


RandomNumberGenerator._generator_ctor.__module__ = RandomNumberGenerator.__module__


class OldRandomState:
    def __reduce__(self):
        constructor = getattr(np.random._pickle, "__randomstate_ctor")
        return constructor, ("MT19937",), np.random.RandomState(0).get_state(legacy=False)


def old_pickle(value, generator=OldRandomState):
    modules = {name: types.ModuleType(name) for name in ("gym", RandomNumberGenerator.__module__)}
    modules[RandomNumberGenerator.__module__].RandomNumberGenerator = RandomNumberGenerator
    kinds = {}
    for kind, (file, _) in FIELDS.items():
        name = f"gym.spaces.{file}"
        modules[name] = types.ModuleType(name)
        kinds[kind] = type(kind.__name__, (), {"__module__": name})
        setattr(modules[name], kind.__name__, kinds[kind])

    class Pickler(pickle.Pickler):
        def reducer_override(self, item):
            if type(item) not in FIELDS:
                return NotImplemented
            state = {field: getattr(item, field) for field in ("shape", "dtype", *FIELDS[type(item)][1])}
            return object.__new__, (kinds[type(item)],), state | {"_np_random": generator()}

    with mock.patch.dict(sys.modules, modules), io.BytesIO() as file:
        Pickler(file, protocol=3).dump(value)  # which writes modules' names as plain lines
        return file.getvalue().replace(b"numpy._core.", b"numpy.core.")


def age_model(path, generator=OldRandomState, broken=("learning_rate", "lr_schedule", "clip_range")):
    with zipfile.ZipFile(path) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    data = json.loads(files["data"])
    for key in ("observation_space", "action_space", "_last_obs"):
        if data[key] is not None:
            content = old_pickle(pickle.loads(base64.b64decode(data[key][":serialized:"])), generator)
            data[key] = {":serialized:": base64.b64encode(content).decode()}
    data |= {key: {":serialized:": base64.b64encode(OLD_FUNCTION).decode()} for key in broken}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in (files | {"data": json.dumps(data)}).items():
            archive.writestr(name, content)


def age_statistics(path, generator=OldRandomState):
    statistics = pickle.loads(path.read_bytes())
    statistics.class_attributes = statistics.returns = None  # saving drops them
    path.write_bytes(old_pickle(statistics, generator))
