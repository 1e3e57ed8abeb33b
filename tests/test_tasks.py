"""Tasks grow with the data, and the bits stay the same."""

import pickle
from functools import partial
from itertools import accumulate, pairwise

import numpy as np
import pytest
import zarr

import daskem
from benchmarks.scale import first_graph, huge_store
from daskem.data import planning, runs
from daskem.runtime.schedulers import Capacity
from tests.cases import assert_same_bits, blobs, plain_em, write_store


def test_runs_of_any_power_of_two_make_the_same_merges():
    pairs = partial(runs.fold, lambda earlier, later: (earlier, later))
    assert pairs(range(7)) == (((0, 1), (2, 3)), ((4, 5), 6))
    for n in range(1, 70):
        for lengths in [2] * 35, [8] * 9, [32, 16, 4, 4, 4, 2, 2, 2, 1, 1, 1]:
            folds = [pairs(range(n)[start:stop]) for start, stop in pairwise(accumulate([0, *lengths])) if start < n]
            assert pairs(folds, lengths) == pairs(range(n))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("make", [plain_em, partial(daskem.GaussianMixture, 3, random_state=0)])
def test_the_size_of_tasks_changes_no_bit(tmp_path, monkeypatch, make):
    store = write_store(tmp_path / "a.zarr", blobs(600_000), 9000)
    expected = make().fit(store)
    for length in 4, 64:
        monkeypatch.setattr(runs, "run_length", lambda *unused, length=length: length)
        assert_same_bits(make().fit(store), expected)


@pytest.mark.parametrize("n_threads", [1, 6, 1000])
def test_every_thread_gets_work_and_no_graph_is_large(n_threads):
    for n_parts in 1, 50, 3000, 10**6, 10**8:
        n_tasks = -(-n_parts // runs.run_length(n_parts, Capacity(n_threads, False), True, 10**7))
        assert min(n_parts, n_threads) <= n_tasks <= runs.MOST_TASKS


def test_ten_terabytes(tmp_path):
    store = huge_store(tmp_path / "huge.zarr")
    assert daskem.describe(store)["parts"] > 500_000
    assert len(pickle.dumps(daskem.open(store).parts)) < 20_000
    assert 1000 < first_graph(lambda: daskem.GaussianMixture(2).fit(store)) < 20_000


def test_a_store_too_large_to_list_is_read_strictly(tmp_path):
    zarr.create_array(tmp_path, shape=(10**9, 2), chunks=(1000, 2), dtype="f8")[:1000] = 1
    with pytest.raises(ValueError, match=r"lacks the chunk c/1\d*/0"):
        daskem.open(tmp_path).parts[0].read()


@pytest.mark.parametrize("most_tasks", [8, 40, 150])
def test_results_of_several_parts_a_block(tmp_path, monkeypatch, most_tasks):
    cube = blobs(7 * 11 * 13).reshape(7, 11, 13, 3)
    zarr.create_array(store := tmp_path / "a.zarr", data=cube, chunks=(2, 3, 4, 3))
    model = daskem.GaussianMixture(2, random_state=0).fit(cube)
    monkeypatch.setattr(planning, "rows_per_part", lambda *unused, **also_unused: 24)
    monkeypatch.setattr(runs, "MOST_TASKS", most_tasks)
    lazy = model.predict_proba(store)
    assert lazy.npartitions < len(daskem.open(store).parts) == 64 or most_tasks == 150
    np.testing.assert_allclose(lazy, model.predict_proba(cube))
    model.write(store, tmp_path / "out.zarr", labels_only=True)
    written = zarr.open_array(tmp_path / "out.zarr")
    assert written.chunks == (2, 3, 4)
    np.testing.assert_array_equal(written[:], model.predict(cube))
