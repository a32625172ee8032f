import dataclasses
import io
import json
import subprocess
import sys
import zipfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from sb3_xrl import RDDQN, DecomposedCritic, load
from tests import samples
from tests.samples import EVERY_KIND
from tests.worlds import STATES, mine

STORED = Path(__file__).parent / "format_1"


def contents(value):
    if dataclasses.is_dataclass(value):
        fields = {
            f.name: contents(getattr(value, f.name))
            for f in dataclasses.fields(value)
            if f.name != "versions"
        }
        return {"type": type(value).__name__, **fields}
    if isinstance(value, Mapping):
        return {key: contents(item) for key, item in value.items()}
    return [contents(item) for item in value] if isinstance(value, tuple) else value


@pytest.mark.parametrize("kind", EVERY_KIND)
def test_every_result_survives_saving_without_pickles(kind, tmp_path):
    result = EVERY_KIND[kind]()
    path = result.save(tmp_path / "déjà vu" / "my résult.npz")
    loaded = load(path)
    np.testing.assert_equal(contents(loaded), contents(result))
    assert loaded.versions["numpy"] == np.__version__
    assert all(array.dtype != object for array in np.load(path, allow_pickle=False).values())


@pytest.mark.parametrize("kind", samples.FORMAT_1_KINDS)
def test_stored_results_of_format_1_open_whole(kind):
    stored = load(STORED / f"{kind}.npz")
    table = pd.read_csv(STORED / f"{kind}.csv")
    pd.testing.assert_frame_equal(stored.to_pandas()[table.columns], table, check_dtype=False)
    for clip in getattr(stored, "clips", ()):
        assert clip.frames[:, 0, 0, 0].tolist() == list(range(0, 180, 20))


@pytest.mark.parametrize(("kind", "name"), [(RDDQN, "rddqn"), (DecomposedCritic, "critic")])
def test_stored_models_of_format_1_explain_as_they_did(kind, name):
    model = kind.load(STORED / f"{name}.zip")
    assert model.explain(STATES).q_values == pytest.approx(
        load(STORED / f"{name}_explanation.npz").q_values, abs=1e-5
    )
    assert [stage for stage, _ in model.observation_pipeline] == ["normalize"]


def test_what_format_2_added_opens_whole():
    newer = STORED.with_name("format_2")
    trust = load(newer / "faithfulness.npz")
    assert (trust.n_contrasts, trust.contrast_verdict) == (200, "faithful")
    assert load(STORED / "faithfulness.npz").contrast_verdict == "unchecked"
    expected = load(newer / "critic_explanation.npz").q_values
    critic = DecomposedCritic.load(newer / "critic.zip")
    assert critic.explain(STATES).q_values == pytest.approx(expected, abs=1e-5)


def test_a_model_and_its_buffer_of_format_2_explain_as_they_did_and_train_on():
    newer = STORED.with_name("format_2")
    model = RDDQN.load(newer / "rddqn.zip", mine())
    assert model.explain(STATES).q_values == pytest.approx(
        load(newer / "rddqn_explanation.npz").q_values, abs=1e-5
    )
    model.load_replay_buffer(newer / "buffer.pkl")
    updates = model._n_updates
    assert model.replay_buffer.size() == 60
    assert model.learn(8, reset_num_timesteps=False)._n_updates == updates + 2


def test_what_format_3_added_opens_whole():
    trust = load(STORED.with_name("format_3") / "faithfulness.npz")
    assert trust.n_contrasts_unmet == 28
    assert trust.return_size == pytest.approx([10**0.5] * 3, abs=0.25)  # the returns are N(3, 1)
    assert trust.flagged == trust.components


@pytest.mark.parametrize("kind", samples.INPUT_KINDS | samples.MEASURED_KINDS)
def test_stored_measurements_of_format_3_open_whole(kind):
    path = STORED.with_name("format_3") / kind.replace(" ", "_")
    stored, table = load(path.with_suffix(".npz")), pd.read_csv(path.with_suffix(".csv"))
    written = pd.read_csv(io.StringIO(stored.to_pandas().to_csv(index=False)))
    pd.testing.assert_frame_equal(written[table.columns], table)


def test_a_stored_model_trains_on_with_its_own_target_interval():
    model = RDDQN.load(STORED / "rddqn.zip", mine()).learn(8)
    assert model.target_update_interval == 10_000


def test_results_are_frozen_and_checked():
    why = samples.decomposition()
    with pytest.raises(ValueError, match="read-only"):
        why.q_values[0] = 1
    with pytest.raises(ValueError, match="expected"):
        dataclasses.replace(why, components=("one",))


def test_tables_hold_each_value_under_its_names():
    why = samples.decomposition(batch=(2,))
    row = (
        why.to_pandas()
        .set_index(["state", "action", "component"])
        .loc[1, why.action_names[2], samples.MARKUP]
    )
    assert (row["value"], row["taken"]) == (why.q_values[1, 2, 0], why.action[1] == 2)
    credit = samples.credit("episode")
    row = credit.to_pandas().set_index(["step", "player"]).loc[4, credit.players[1]]
    assert (row["value"], row["stderr"]) == (credit.values[4, 1], 0.1)


def test_a_failed_save_leaves_the_earlier_file(tmp_path):
    path = samples.decomposition().save(tmp_path / "why.npz")
    with pytest.raises(ValueError, match="pickle"):
        dataclasses.replace(samples.decomposition(), settings={"x": np.array([object()])}).save(path)
    assert load(path).settings == {"gamma": 0.9}
    assert list(tmp_path.iterdir()) == [path]


def npy(array):
    content = io.BytesIO()
    np.save(content, array, allow_pickle=True)
    return content.getvalue()


def rewritten(path, member, content):
    with zipfile.ZipFile(STORED / "decomposition.npz") as source, zipfile.ZipFile(path, "w") as target:
        for name in source.namelist():
            target.writestr(name, content if name == member else source.read(name))


def test_every_truncation_and_foreign_file_is_refused(tmp_path):
    whole, path = (STORED / "decomposition.npz").read_bytes(), tmp_path / "bad.npz"
    foreign = io.BytesIO()
    np.savez(foreign, x=np.arange(3))
    for content in [
        *(whole[:n] for n in range(0, len(whole), 7)),
        foreign.getvalue(),
        (STORED / "rddqn.zip").read_bytes(),
    ]:
        path.write_bytes(content)
        with pytest.raises(ValueError, match="damaged or is not an sb3_xrl result"):
            load(path)
    rewritten(path, "array_0.npy", npy(np.array([print], dtype=object)))
    with pytest.raises(ValueError, match="allow_pickle"):
        load(path)


def test_a_newer_format_asks_for_an_upgrade(tmp_path):
    document = json.dumps({"format": "sb3_xrl", "version": 99}).encode()
    rewritten(tmp_path / "new.npz", "metadata.npy", npy(np.frombuffer(document, np.uint8)))
    with pytest.raises(ValueError, match=r"version 99.*Upgrade"):
        load(tmp_path / "new.npz")


@pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_AS")
def test_absurd_sizes_are_refused_under_a_memory_cap(tmp_path):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"descr": "<f8", "fortran_order": False, "shape": (10**6, 10**6)}
    )
    rewritten(tmp_path / "huge.npz", "array_0.npy", header.getvalue())
    script = """if True:
        import resource, sys
        from sb3_xrl import load
        resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30))
        load(sys.argv[1])
    """
    complaint = subprocess.run(
        [sys.executable, "-c", script, tmp_path / "huge.npz"], capture_output=True, text=True
    ).stderr
    assert "declares the shape (1000000, 1000000)" in complaint.splitlines()[-1]
    with pytest.raises(ValueError, match="max_bytes"):
        load(STORED / "summary.npz", max_bytes=1_000)
