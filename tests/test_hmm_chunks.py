"""However a sequence is cut, the results are those of the whole."""

import dask
import dask.array as da
import numpy as np
import pytest
import zarr

import daskem
from daskem.data import planning
from tests.chains import CHAINS, assert_same_inference, assert_same_parameters, gaussian_pair, steps_for

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@pytest.fixture
def chunked(monkeypatch):
    """Small chunks are normally read together. Here each is a task of its own."""
    monkeypatch.setattr(planning, "PART_BYTES", 1)

    def cut(X, sizes):
        array = da.from_array(X, chunks=(sizes, -1))
        assert len(daskem.open(array).parts) >= np.count_nonzero(array.chunks[0]) > 1
        return array

    return cut


def assert_like_hmmlearn(chain, data, X, lengths=None, **settings):
    ours, theirs = gaussian_pair(chain, **settings)
    assert_same_inference(ours, data, theirs, X, lengths)
    ours.fit(data, lengths), theirs.fit(X, lengths)
    assert_same_parameters(ours, theirs)
    np.testing.assert_allclose(ours.monitor_.history, theirs.monitor_.history, rtol=1e-10)
    return ours


@pytest.mark.parametrize("chain", CHAINS)
@pytest.mark.parametrize("sizes", [(150, 1, 249, 200), (0, 149, 0, 2, 448, 1, 0)], ids=["at starts", "near starts"])
def test_any_borders(chunked, chain, sizes):
    lengths = [150, 1, 449]
    X = steps_for(chain, lengths)
    # Where no state is ever left, one of them would collapse onto the sequence of one step.
    params = "stm" if chain == "sticky and weak" else "stmc"
    fitted = assert_like_hmmlearn(chain, chunked(X, sizes), X, lengths, params=params)
    assert fitted.n_passes_ >= 4, "the data was held in memory, so no border was crossed"
    assert not fitted.transmat_[np.array(CHAINS[chain][1]) == 0].any()


@pytest.mark.parametrize("chain", CHAINS)
def test_one_row_chunks(chunked, chain):
    X = steps_for(chain, [11, 7])
    assert_like_hmmlearn(chain, chunked(X, 1), X, [11, 7], params="sm", n_iter=1)


def test_each_scheduler(chunked, scheduler):
    X = steps_for("left-to-right", [500])
    ours, theirs = gaussian_pair("left-to-right", "full", n_iter=2)
    data = chunked(X, 130)
    assert_same_parameters(ours.fit(data), theirs.fit(X))
    results = dask.compute(ours.classify(data, proba=True))[0]
    np.testing.assert_array_equal(results["label"], theirs.predict(X))
    np.testing.assert_allclose(results["probability"], theirs.predict_proba(X), atol=1e-8)


def test_chunks_of_unknown_length(chunked):
    X = steps_for("mixing", [400])
    X[100:200, 0] = 99
    whole = chunked(X, 100)
    kept = X[X[:, 0] < 50]
    assert_like_hmmlearn("mixing", whole[whole[:, 0] < 50], kept, [120, len(kept) - 120])


@pytest.mark.parametrize("chain", CHAINS)
def test_blocks_longer_than_a_segment(chunked, chain):
    X = steps_for(chain, [75_000])
    ours, theirs = gaussian_pair(chain)
    score, (best, path) = theirs.score(X), theirs.decode(X)
    for data in X, chunked(X, (40_000, 35_000)):
        np.testing.assert_allclose([ours.score(data), ours.decode(data)[0]], [score, best], rtol=1e-10)
        np.testing.assert_array_equal(ours.predict(data), path)
        # hmmlearn's logs grow with the sequence, and its posteriors lose that many digits.
        np.testing.assert_allclose(ours.predict_proba(data), theirs.predict_proba(X), atol=abs(score) * 1e-13 + 1e-8)


@pytest.mark.parametrize("chain", CHAINS)
def test_gaps_that_fill_chunks(chunked, chain):
    X = steps_for(chain, [400])
    X[:60] = X[190:310] = X[-1] = X[100, 0] = np.nan
    split, whole = (gaussian_pair(chain, params="stm")[0] for _ in range(2))
    assert_same_inference(split, chunked(X, 50), whole, X)
    assert_same_parameters(split.fit(chunked(X, 50)), whole.fit(X))
    assert (split.n_samples_, split.n_masked_) == (219, 181)


def test_tied_paths_stay_possible_across_borders(chunked):
    model = gaussian_pair("periodic")[0]
    model.startprob_, model.means_, model.covars_ = np.full(3, 1 / 3), np.zeros((3, 2)), np.ones((3, 2))
    path = model.predict(chunked(np.zeros((20, 2)), 3)).compute()
    np.testing.assert_array_equal(np.diff(path) % 3, 1)


def test_an_impossible_row_in_a_later_chunk_is_an_error(chunked):
    X = steps_for("mixing", [100])
    X[90] = 1e200
    with pytest.raises(ValueError, match="impossible"):
        gaussian_pair("mixing")[0].predict_proba(chunked(X, 25))[:10].compute()


def test_lists_of_arrays_and_of_stores(tmp_path):
    lengths = [200, 1, 90]
    X = steps_for("mixing", lengths)
    arrays, paths = np.split(X, np.cumsum(lengths)[:-1]), [tmp_path / f"{n}.zarr" for n in range(3)]
    for path, array in zip(paths, arrays, strict=True):
        zarr.create_array(path, data=array, chunks=(64, 2))
    theirs = gaussian_pair("mixing")[1].fit(X, lengths)
    for data in arrays, paths, [arrays[0], *paths[1:]]:
        ours = gaussian_pair("mixing")[0].fit(data)
        assert_same_parameters(ours, theirs)
        np.testing.assert_array_equal(ours.predict(data), theirs.predict(X, lengths))


def test_segments_are_the_runs_of_the_path(chunked):
    lengths = [100, 0, 50, 150]
    X = steps_for("mixing", [300])
    X[20:30] = X[148:153] = np.nan
    model = gaussian_pair("mixing")[0]
    table, rebuilt = model.segments(chunked(X, 25), lengths), np.full(300, -1)
    for sequence, start, end, state in table:
        assert 0 <= start < end <= lengths[sequence]
        rebuilt[sum(lengths[:sequence]) :][start:end] = state
    np.testing.assert_array_equal(rebuilt, model.predict(X, lengths))
    touches = (np.diff(table["sequence"]) == 0) & (table["start"][1:] == table["end"][:-1])
    assert np.diff(table["state"])[touches].all()


def test_write(chunked, tmp_path):
    X = steps_for("mixing", [300])
    ours, theirs = gaussian_pair("mixing")
    ours.write(chunked(X, 70), tmp_path / "out.zarr", proba=True, lengths=[100, 200])
    written, path = zarr.open_group(tmp_path / "out.zarr"), theirs.predict(X, [100, 200])
    posteriors = theirs.predict_proba(X, [100, 200])
    np.testing.assert_array_equal(written["label"][:], path)
    np.testing.assert_allclose(written["probability"][:], posteriors, atol=1e-6)
    np.testing.assert_allclose(written["confidence"][:], posteriors[np.arange(300), path], atol=1e-6)


@pytest.mark.parametrize("chain", ["mixing", "left-to-right"])
def test_a_default_fit_of_more_than_the_sample_takes_few_passes(chain):
    lengths = [400_000] if chain == "mixing" else [400] * 1000
    X = steps_for(chain, lengths)
    plain = gaussian_pair(chain, n_iter=40)[0].fit(X, lengths)
    model = daskem.GaussianHMM(3, random_state=0).fit(da.from_array(X, chunks=(70_001, 2)), lengths)
    assert model.converged_
    assert model.n_passes_ <= 16  # an iteration reads twice
    assert model.lower_bound_ == pytest.approx(plain.lower_bound_, abs=1e-5)
    np.testing.assert_allclose(model.score(X, lengths), model.lower_bound_ * len(X), rtol=1e-10)


@pytest.mark.parametrize("spacing", [8, 60])
def test_starts_and_transitions_too_rare_for_the_sample_are_learned(spacing):
    truth, rng = gaussian_pair("mixing", n_iter=5)[0], np.random.default_rng(2)
    truth.startprob_, truth.means_ = np.array([0.9, 0.05, 0.05]), spacing * np.eye(3, 2)
    truth.transmat_ = np.array([[0.99, 0.01 - 2e-5, 2e-5], [0.005, 0.99, 0.005], [2e-5, 0.01 - 2e-5, 0.99]])
    sequences = [truth.sample(10_000, rng)[0] for _ in range(40)]
    model = daskem.GaussianHMM(3, random_state=2).fit(sequences)
    assert model.lower_bound_ == pytest.approx(truth.fit(sequences).lower_bound_, abs=1e-5)


def test_one_long_left_to_right_sequence_with_default_emissions():
    states = np.repeat([0, 1, 2], [150_000, 50_000, 100_000])
    X = np.array([3.0, 0, 1.5])[states, None] + np.random.default_rng(0).standard_normal((len(states), 1))
    model = daskem.GaussianHMM(3, init_params="mc", random_state=0)
    model.startprob_, model.transmat_ = map(np.array, CHAINS["left-to-right"][:2])
    assert model.fit(X).converged_
    assert (model.predict(X) != states).sum() < 10
    np.testing.assert_allclose(1 / model.transmat_.diagonal(1), [150_000, 50_000], rtol=0.5)


@pytest.mark.parametrize("segment_rows", [1, 2, 5, 150])
@pytest.mark.parametrize(
    "transmat",
    [[[0.6, 0.4], [0.3, 0.7]], [[0.999, 0.001], [0, 1]], np.eye(2), [[1, 1e-200], [1e-200, 1]]],
    ids=["mixing", "left to right", "frozen", "sticky"],
)
def test_the_segments_of_a_block_change_nothing(transmat, segment_rows):
    X = np.random.default_rng(0).normal(size=(400, 1))
    X[9], X[149], X[300] = -900, 2000, -500  # a state's probability underflows, and it wins after all
    model = daskem.GaussianHMM(2)
    model.startprob_, model.transmat_, model.means_, model.covars_ = [0.5, 0.5], transmat, [[0], [1]], [[1], [1]]
    block = daskem.Block(X, breaks=np.r_[1, np.zeros(399)].astype(np.uint8))

    def inferred(n_rows):
        inference = model._fitted_model().inference(model._parameters())
        inference.segment_rows = n_rows
        segments = list(inference.smoothed(block, None))
        score = sum(each.log_likelihood for each in inference.smoothed(block, None, smooth=False))
        posteriors, counts = np.vstack([each.posteriors for each in segments]), sum(each.counts for each in segments)
        return score, posteriors, counts, *inference.best_path(block, None)

    for in_segments, at_once in zip(inferred(segment_rows), inferred(400), strict=True):
        np.testing.assert_allclose(in_segments, at_once, rtol=1e-9, atol=1e-9)
