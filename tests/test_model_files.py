import errno
import json
import resource
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import daskem
from daskem import archive
from tests.cases import assert_same_bits, rows_for


@pytest.fixture(scope="module")
def model():
    return daskem.GaussianMixture(2, random_state=0).fit(rows_for("gaussian"))


@pytest.fixture
def saved(model, tmp_path):
    model.save(tmp_path / "model.npz")
    return tmp_path / "model.npz"


@contextmanager
def edited(path):
    with np.load(path) as file:
        arrays = dict(file)
    header = json.loads(arrays.pop("header").tobytes())
    yield header, header["content"]["dict"]["state"]["dict"], arrays
    np.savez(path, header=np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays)


@pytest.mark.parametrize("name", daskem.ESTIMATORS)
def test_round_trip(name, tmp_path):
    rows = pd.DataFrame(rows_for(name)).add_prefix("é")
    model = daskem.ESTIMATORS[name](n_components=2, random_state=0, callback=lambda progress: False).fit(rows)
    model.save(tmp_path / "no-suffix")
    loaded = daskem.load(tmp_path / "no-suffix")
    assert type(loaded) is type(model)
    assert_same_bits(loaded, model)
    assert loaded.to_dict() == model.to_dict()
    assert loaded.get_params() == model.get_params() | {"callback": None}
    assert str(loaded) == str(model)
    assert loaded.score(rows) == model.score(rows)
    np.testing.assert_array_equal(loaded.predict_proba(rows[rows.columns[::-1]]), model.predict_proba(rows))
    np.testing.assert_array_equal(loaded.sample(5, random_state=1)[0], model.sample(5, random_state=1)[0])


def test_a_loaded_model_goes_on_learning_as_the_original_does(saved):
    original = daskem.GaussianMixture(2, random_state=0).fit(rows_for("gaussian"))
    batch = rows_for("gaussian", 100) + 0.5
    assert_same_bits(daskem.load(saved).partial_fit(batch), original.partial_fit(batch))


def test_damage_is_refused_or_harmless(model, saved):
    whole, rng, n_refused = saved.read_bytes(), np.random.default_rng(0), 0
    variants = [whole[:length] for length in range(0, len(whole), 499)]
    for position in rng.choice(len(whole), 400):
        flipped = bytearray(whole)
        flipped[position] ^= 1 << rng.integers(8)
        variants.append(flipped)
    for variant in variants:
        saved.write_bytes(variant)
        try:
            assert daskem.load(saved).to_dict() == model.to_dict()  # such as a time stamp
        except ValueError as error:
            assert f"Cannot load {saved}" in str(error)
            n_refused += 1
    assert n_refused > 250


def test_other_files_and_paths(model, tmp_path):
    np.savez(tmp_path / "other.npz", x=np.ones(3))
    with pytest.raises(ValueError, match="not a daskem model"):
        daskem.load(tmp_path / "other.npz")
    for path in tmp_path, tmp_path / "absent":
        with pytest.raises(FileNotFoundError, match="no model file"):
            daskem.load(path)
    with pytest.raises(FileNotFoundError, match=r"folder .*absent does not exist"):
        model.save(tmp_path / "absent" / "model.npz")
    with pytest.raises(ValueError, match="not fitted"):
        daskem.GaussianMixture().save(tmp_path / "model.npz")


def test_a_newer_format_is_refused(saved):
    with edited(saved) as (header, _, _):
        header["format"] = 2
    with pytest.raises(ValueError, match="format 2 is newer"):
        daskem.load(saved)


def test_arrays_that_disagree_with_the_header_are_refused(saved):
    with edited(saved) as (_, state, arrays):
        arrays[state["means_"]["array"]] = np.zeros((5, 3))
    with pytest.raises(ValueError, match="its header gives"):
        daskem.load(saved)


@pytest.mark.parametrize(
    ("name", "value"),
    [("means_", np.zeros((5, 3))), ("weights_", np.array([0.9, 0.9])), ("means_", np.full((2, 3), np.nan))],
)
def test_arrays_that_make_no_model_are_refused(saved, name, value):
    with edited(saved) as (_, state, arrays):
        arrays[state[name]["array"]], state[name]["shape"] = value, value.shape
    with pytest.raises(ValueError, match=f"Cannot load .*{name}"):
        daskem.load(saved)


class TouchesWhenUnpickled:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_loading_runs_no_code(saved, tmp_path):
    with edited(saved) as (_, state, arrays):
        arrays[state["means_"]["array"]] = np.array([TouchesWhenUnpickled(tmp_path / "ran")])
        state["means_"] |= {"shape": [1], "dtype": "|O"}
    with pytest.raises(ValueError, match="Cannot load"):
        daskem.load(saved)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("checkpoint", "elsewhere", "no model file does"),
        ("predict", 1, "no model file does"),
        ("means_", {"record": "this.Zen", "fields": {}}, "has not been imported"),
    ],
)
def test_a_file_sets_only_fitted_attributes(saved, name, value, cause):
    with edited(saved) as (_, state, _):
        state[name] = value
    with pytest.raises(ValueError, match=cause):
        daskem.load(saved)


@pytest.mark.parametrize("kind", ["model", "checkpoint"])
def test_a_full_disk_leaves_the_previous_file_whole(model, tmp_path, kind):
    path, before = tmp_path / "file", []
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)

    def fill_disk(*unused):
        before.append(path.read_bytes())
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))  # real writes fail part of the way

    with pytest.raises(OSError, match=f"Cannot write the {kind} {path}") as raised:
        try:
            if kind == "checkpoint":
                daskem.GaussianMixture(2, checkpoint=path, callback=fill_disk).fit(rows_for("gaussian"))
            else:
                model.save(path)
                fill_disk()
                model.save(path)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert raised.value.errno == errno.EFBIG
    assert [each.read_bytes() for each in tmp_path.iterdir()] == before


def test_saving_keeps_links_and_permissions(model, saved, tmp_path):
    saved.chmod(0o600)
    (link := tmp_path / "latest").symlink_to(saved)
    model.save(link)
    assert link.is_symlink()
    assert saved.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("name", ["rows.csv", "rows.npy", "rows.npz", "checkpoint.npz"])
def test_saving_replaces_other_files_only_when_told_to(model, tmp_path, name):
    path = tmp_path / name
    {
        "rows.csv": lambda: path.write_text("a,b\n1,2\n"),
        "rows.npy": lambda: np.save(path, np.eye(3)),
        "rows.npz": lambda: np.savez(path, header=np.eye(3)),
        "checkpoint.npz": lambda: archive.write(path, "checkpoint", {}),
    }[name]()
    before = path.read_bytes()
    with pytest.raises(FileExistsError, match="overwrite=True"):
        model.save(path)
    assert path.read_bytes() == before
    model.save(path, overwrite=True)
    model.save(path)
    np.testing.assert_array_equal(daskem.load(path).means_, model.means_)


def test_saving_fills_an_empty_file(model, tmp_path):
    (path := tmp_path / "temporary").touch()
    model.save(path)
    np.testing.assert_array_equal(daskem.load(path).means_, model.means_)
