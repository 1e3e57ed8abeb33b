import logging
import signal
import time

import numpy as np
import pandas as pd
import pytest
import zarr

import daskem
from daskem import archive
from tests.cases import assert_same_bits, blobs, plain_em, rows_for, start_python, write_store

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


class Crash(Exception):
    pass


def crash(progress):
    raise Crash


def crashing_after_every_pass(fit):
    """The result of `fit(callback)`, called again until it gets through, and the number of crashes."""
    for n_crashes in range(100):
        try:
            return fit(crash), n_crashes
        except Crash:
            pass
    pytest.fail("the fit starts over instead of resuming")


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """Larger than the sample."""
    return write_store(tmp_path_factory.mktemp("data") / "rows.zarr", blobs(400_000), 50_000)


@pytest.mark.parametrize("algorithm", ["em", "auto", "online"])
@pytest.mark.parametrize("stored", [True, False])
def test_resuming_after_every_pass_gives_the_same_bits(store, tmp_path, algorithm, stored):
    data = store if stored else blobs(7000)
    settings = {"algorithm": algorithm, "random_state": 0, "max_iter": 3, "n_init": 2, "tol": 1e-12}
    expected = daskem.GaussianMixture(3, **settings).fit(data)
    model, n_crashes = crashing_after_every_pass(
        lambda callback: daskem.GaussianMixture(3, **settings, checkpoint=tmp_path / "c", callback=callback).fit(data)
    )
    assert n_crashes == len(expected.history_) > 1
    assert_same_bits(model, expected)
    assert model.to_dict() == expected.to_dict()
    np.testing.assert_equal(model.floors_.as_dict(), expected.floors_.as_dict())


@pytest.mark.parametrize("name", daskem.ESTIMATORS)
def test_every_estimator_resumes(name, tmp_path):
    def fit(callback=None, **settings):
        limit = {"n_iter" if name.endswith("hmm") else "max_iter": 2}
        estimator = daskem.ESTIMATORS[name](n_components=2, random_state=0, tol=0, callback=callback, **limit)
        return estimator.set_params(**settings).fit(rows_for(name))

    model, n_crashes = crashing_after_every_pass(lambda callback: fit(callback, checkpoint=tmp_path / "c"))
    assert n_crashes > 1
    assert_same_bits(model, fit())


def test_an_iterator_of_batches_resumes(tmp_path):
    def fit(callback=None, **settings):
        estimator = daskem.GaussianMixture(3, algorithm="online", random_state=0, callback=callback, **settings)
        return estimator.fit(iter(np.split(blobs(4000), 4)))

    model, n_crashes = crashing_after_every_pass(lambda callback: fit(callback, checkpoint=tmp_path / "c"))
    assert n_crashes == 4
    assert_same_bits(model, fit())


@pytest.mark.parametrize("criterion", ["bic", "heldout"])
def test_select_resumes(tmp_path, criterion):
    def select(callback=None, **settings):
        estimator = daskem.GaussianMixture(algorithm="em", max_iter=3, random_state=0, callback=callback, **settings)
        return daskem.select(estimator, blobs(2000), n_components=[1, 3, 4], criterion=criterion)

    seen = []
    expected = select(seen.append)
    resumed, n_crashes = crashing_after_every_pass(lambda callback: select(callback, checkpoint=tmp_path / "c"))
    assert n_crashes == len(seen)
    np.testing.assert_equal(resumed.table_, expected.table_)
    assert_same_bits(resumed.best_, expected.best_)


def test_a_fit_goes_on_after_its_callback_or_its_limit_stopped_it(tmp_path):
    rows, path = blobs(2000), tmp_path / "c"
    stopped = plain_em(3, checkpoint=path, callback=lambda progress: progress.iteration == 1).fit(rows)
    assert (stopped.stop_reason_, stopped.n_iter_, stopped.converged_) == ("callback", 1, False)
    for max_iter, iterations in (3, [2, 3]), (5, [4, 5]), (5, []):
        seen = []
        assert_same_bits(
            plain_em(max_iter, checkpoint=path, callback=seen.append).fit(rows), plain_em(max_iter).fit(rows)
        )
        assert [progress.iteration for progress in seen] == iterations


def test_callback_and_log_tell_of_each_pass(caplog, capsys):
    rows, seen = blobs(2000), []
    with caplog.at_level(logging.INFO, "daskem"):
        model = plain_em(3, callback=seen.append).fit(rows)
    assert [(each.iteration, each.n_passes) for each in seen] == [(0, 1), (1, 2), (2, 3), (3, 4)]
    assert [each.objective for each in seen] == model.history_.tolist()
    np.testing.assert_array_equal(seen[1].params.weights, plain_em(1).fit(rows).weights_)
    assert f"iteration 3: objective {model.lower_bound_:.9g}" in caplog.text
    assert capsys.readouterr().out == ""


def test_another_fit_is_refused_with_the_difference_named(tmp_path):
    rows, path = blobs(2000), tmp_path / "c"
    plain_em(checkpoint=path).fit(rows)
    before, changed = path.read_bytes(), rows.copy()
    changed[1001, 1] += 1
    attempts = {
        r"tol \(0 there, 0.1 here\)": lambda model: model.set_params(tol=0.1).fit(rows),
        "means_init": lambda model: model.set_params(means_init=np.eye(3)).fit(rows),
        "the estimator": lambda model: daskem.StudentTMixture(3, checkpoint=path).fit(rows),
        "the data's shape": lambda model: model.fit(rows[1:]),
        "the data's content": lambda model: model.fit(changed),
        "the data's content.": lambda model: model.fit(rows, sample_weight=np.full(2000, 2)),
        "the candidates": lambda model: daskem.select(model, rows, n_components=[3]),
    }
    for difference, attempt in attempts.items():
        with pytest.raises(ValueError, match=f"differs in {difference}"):
            attempt(plain_em(checkpoint=path))
    assert path.read_bytes() == before


def test_other_candidates_are_refused(tmp_path):
    rows, estimator = blobs(500), daskem.GaussianMixture(checkpoint=tmp_path / "c")
    daskem.select(estimator, rows, n_components=[1, 2])
    with pytest.raises(ValueError, match=r"n_components of the candidates \(2 there, 3 here\)"):
        daskem.select(estimator, rows, n_components=[1, 3])
    with pytest.raises(ValueError, match="differs in the candidates"):
        estimator.fit(rows)


def test_another_start_from_attributes_is_refused(tmp_path):
    rows = blobs(500)

    def mixture(seed):
        start = daskem.GaussianMixture(2, algorithm="em", max_iter=0, init_params="random", random_state=seed).fit(rows)
        return start.set_params(warm_start=True, max_iter=1000, random_state=0, checkpoint=tmp_path / "mixture")

    def chain(seed):
        model = daskem.GaussianHMM(2, init_params="stc", random_state=0, checkpoint=tmp_path / "chain")
        model.means_ = rows[seed : seed + 2]
        return model

    for make in mixture, chain:
        assert_same_bits(make(1).fit(rows), make(1).fit(rows))
        with pytest.raises(ValueError, match=r"it differs in the start\."):
            make(2).fit(rows)


def test_a_rewritten_store_is_refused(tmp_path):
    rows = blobs(2000)
    plain_em(checkpoint=tmp_path / "c").fit(write_store(tmp_path / "a.zarr", rows, 500))
    plain_em(checkpoint=tmp_path / "c").fit(write_store(tmp_path / "moved.zarr", rows, 500))
    rows[-3] = 0
    with pytest.raises(ValueError, match="the data's content"):
        plain_em(checkpoint=tmp_path / "c").fit(write_store(tmp_path / "b.zarr", rows, 500))


def test_a_path_that_holds_something_else_is_left_alone(store, tmp_path):
    (tmp_path / "notes").write_text("precious")
    plain_em().fit(blobs(100)).save(tmp_path / "model")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    causes = {
        tmp_path / "notes": "not a daskem checkpoint",
        tmp_path / "model": "it is a model file",
        tmp_path: "folder",
        store / "inside": "inside the input",
    }
    for path, cause in causes.items():
        with pytest.raises(ValueError, match=cause):
            plain_em(checkpoint=path).fit(store)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


KILLED_WHILE_WRITING = """
import os, sys
from tests.cases import blobs, plain_em

def arm(progress):
    os.fsync = lambda descriptor: os.kill(os.getpid(), 9)

plain_em(checkpoint=sys.argv[1], callback=arm).fit(blobs(2000))
"""


def test_a_kill_while_writing_costs_one_pass_and_its_draft_is_cleared(tmp_path):
    path, seen = tmp_path / "c[1]", []
    with start_python("-c", KILLED_WHILE_WRITING, path) as process:
        assert process.wait() == -signal.SIGKILL
    assert len(list(tmp_path.glob(".*.partial"))) == 1
    assert_same_bits(plain_em(checkpoint=path, callback=seen.append).fit(blobs(2000)), plain_em().fit(blobs(2000)))
    assert seen[0].iteration == 1
    assert list(tmp_path.iterdir()) == [path]


LONG_FIT = """
import sys
from distributed import Client
from tests.cases import blobs, plain_em

address, store, folder, n_iterations = sys.argv[1:]
earlier = plain_em().fit(blobs(100))

def report(progress):
    print(flush=True)
    earlier.save(folder + "/model")

with Client(address):
    plain_em(int(n_iterations), checkpoint=folder + "/c", callback=report).fit(store)
"""


@pytest.mark.parametrize("n_kills", [2, pytest.param(20, marks=pytest.mark.slow)])
def test_clients_killed_at_random_moments(store, tmp_path, local_cluster, n_kills):
    rng, n_iterations = np.random.default_rng(0), 10 * n_kills
    for _ in range(n_kills):
        with start_python("-c", LONG_FIT, local_cluster.scheduler_address, store, tmp_path, n_iterations) as process:
            assert process.stdout.readline() and process.stdout.readline(), process.stderr.read()
            time.sleep(rng.exponential(0.03))
            process.kill()
        assert archive.read(tmp_path / "c", "checkpoint")["runs"][0].stop_reason is None
        assert daskem.load(tmp_path / "model").n_iter_ == 3
    seen = []
    model = plain_em(n_iterations, checkpoint=tmp_path / "c", callback=seen.append).fit(store)
    assert seen[0].iteration >= 2 * n_kills
    assert_same_bits(model, plain_em(n_iterations).fit(store))


@pytest.mark.parametrize("algorithm", ["em", "online"])
@pytest.mark.parametrize("n_rows", [100, 40_000], ids=["held by the sample", "larger"])
@pytest.mark.parametrize("is_finished", [False, True])
def test_a_change_in_any_file_is_noticed(tmp_path, algorithm, n_rows, is_finished):
    def write(month, shift=0):
        pd.DataFrame(blobs(n_rows, month) + shift, columns=list("abc")).to_parquet(folder / f"{month}.parquet")

    def fit(**settings):
        model = daskem.GaussianMixture(2, algorithm=algorithm, max_iter=4, random_state=0, checkpoint=tmp_path / "c")
        return model.set_params(**settings).fit(folder)

    (folder := tmp_path / "months").mkdir()
    for month in range(12):
        write(month)
    fit(callback=lambda progress: progress.iteration == 1 and not is_finished)
    before = (tmp_path / "c").read_bytes()
    for month in 1, 2, 3, 4, 5, 7, 8, 9, 10:  # all but the first, the middle and the last
        write(month, 1e-9)
    with pytest.raises(ValueError, match="differs in the data's content"):
        fit()
    assert (tmp_path / "c").read_bytes() == before
    for month in range(12):
        write(month)
    assert fit().n_samples_ == 12 * n_rows


def test_other_batches_and_other_counts_are_noticed(tmp_path):
    model, rows = daskem.GaussianMixture(algorithm="online", checkpoint=tmp_path / "c"), blobs(400)
    model.fit(iter(np.split(rows, 4)))
    with pytest.raises(ValueError, match="the data's content"):
        model.fit(iter([rows[:100], rows[100:200] + 1, rows[200:]]))
    plain_em(checkpoint=tmp_path / "d").fit(daskem.open(rows, weights=2))
    with pytest.raises(ValueError, match="the data's content"):
        plain_em(checkpoint=tmp_path / "d").fit(daskem.open(rows, counts=2))


def test_a_store_that_is_rewritten_in_mid_fit_is_noticed(tmp_path):
    array = zarr.open_array(write_store(tmp_path / "a.zarr", blobs(400_000), 50_000))
    with pytest.raises(ValueError, match="changed between two passes"):
        plain_em(callback=lambda progress: array.__setitem__((70_000, 1), 5)).fit(array)
