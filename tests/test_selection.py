"""Choosing among candidates that share their reads."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import entr

from daskem import GaussianMixture, Prior, select
from tests.oracles import blobs, elongated
from tests.stores import counting_reads, stored

pytestmark = pytest.mark.filterwarnings("error")
TEMPLATE = GaussianMixture(random_state=0)
X, _ = elongated(4000, 3)


@pytest.mark.parametrize("n_rows", [400_000, pytest.param(10_000_000, marks=pytest.mark.slow)])
def test_eleven_candidates_take_at_most_ten_reads(tmp_path, n_rows):
    path = stored(tmp_path / "x.zarr", elongated(n_rows, 6)[0], n_rows // 8)
    found, n_reads = counting_reads(path, lambda data: select(TEMPLATE, data, n_components=range(2, 13)))
    assert found.best_.n_components == 6
    assert found.best_.converged_
    assert found.best_.n_passes_ == n_reads <= 10


def test_a_close_candidate_on_a_plateau_is_not_given_up():
    skewed, sizes = np.random.default_rng(20).lognormal(0, 0.5, size=(3000, 2)), range(4, 9)
    alone = [GaussianMixture(size, random_state=0).fit(skewed).bic(skewed) for size in sizes]
    assert select(TEMPLATE, skewed, n_components=sizes).best_index_ == np.argmin(alone)


@pytest.mark.parametrize("criterion", ["bic", "aic", "icl", "heldout"])
def test_each_criterion_decides_and_the_best_is_fitted_to_all_rows(criterion):
    found = select(TEMPLATE, X, n_components=range(1, 6), criterion=criterion)
    assert found.best_index_ == found.table_[criterion].argmin()
    # The other two are known to allow a spare component.
    assert found.best_.n_components in ([3] if criterion in ("bic", "icl") else [3, 4, 5])
    assert found.best_.converged_
    assert found.best_.n_samples_ == len(X)
    assert found.best_.lower_bound_ == pytest.approx(found.best_.score(X), abs=1e-10)
    assert not hasattr(TEMPLATE, "means_")


def test_the_table_describes_the_models():
    found = select(TEMPLATE, X, n_components=[2, 3], covariance_type=["full", "tied", "diag"], criterion="icl")
    table = pd.DataFrame(found.table_)
    assert list(table.n_parameters) == [29, 19, 17, 44, 24, 26]
    for row, model in zip(table.itertuples(), found.models_, strict=True):
        assert (row.n_components, row.covariance_type) == (model.n_components, model.covariance_type)
        expected = (
            model.score(X) * len(X),
            model.aic(X),
            model.bic(X),
            model.bic(X) + 2 * entr(model.predict_proba(X)).sum(),
        )
        assert_allclose([row.log_likelihood, row.aic, row.bic, row.icl], expected, rtol=1e-10)
    assert (found.best_.n_components, found.best_.covariance_type) == (3, "full")
    assert "Lowest icl" in repr(found)


def test_icl_merges_what_overlaps():
    rows, _ = blobs(6000, [(0, 0), (2.5, 0), (12, 12)])
    by_bic, by_icl = (select(TEMPLATE, rows, n_components=range(1, 5), criterion=name) for name in ("bic", "icl"))
    assert (by_bic.best_.n_components, by_icl.best_.n_components) == (3, 2)
    assert by_icl.table_["icl"][1] == pytest.approx(
        by_icl.best_.bic(rows) + 2 * entr(by_icl.best_.predict_proba(rows)).sum(), rel=1e-12
    )


def test_held_out_rows_expose_overfitting(tmp_path):
    path = stored(tmp_path / "x.zarr", np.random.default_rng(0).normal(size=(300, 20)), 100)
    found, n_reads = counting_reads(
        path, lambda data: select(TEMPLATE, data, covariance_type=["full", "spherical"], criterion="heldout")
    )
    assert found.table_["log_likelihood"].argmax() == 0
    assert found.best_.covariance_type == "spherical"
    assert found.best_.n_passes_ == n_reads


def test_weights_count_as_repeated_rows():
    counts = np.random.default_rng(0).integers(0, 4, len(X))
    weighted = select(TEMPLATE, X, n_components=[1, 3], sample_weight=counts)
    repeated = select(TEMPLATE, X.repeat(counts, axis=0), n_components=[1, 3])
    assert_allclose(weighted.table_["bic"], repeated.table_["bic"], rtol=1e-6)


def test_choices_of_any_kind_are_tabulated_as_given():
    choices = {"reg_covar": ["auto", 0.1], "prior": [None, Prior()], "means_init": [None, X[:1]]}
    found = select(TEMPLATE, X, **choices)
    assert list(found.table_["reg_covar"]) == ["auto"] * 4 + [0.1] * 4
    assert len(pd.DataFrame(found.table_)) == 8
    assert "auto" in repr(found)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"criterion": "BIC"}, "criterion must be"),
        ({"n_components": []}, "no candidates"),
        ({"n_components": [0, 1]}, "n_components"),
        ({"n_clusters": [1]}, "n_clusters"),
        ({"missing": ["drop"]}, "share"),
    ],
)
def test_bad_choices_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        select(TEMPLATE, X, **options)


def test_a_stream_is_refused():
    with pytest.raises(ValueError, match="iterators"):
        select(TEMPLATE, iter([X]), n_components=[1, 2])


def test_a_winner_at_the_end_of_the_range_is_pointed_out():
    assert "more may do better" in repr(select(TEMPLATE, X, n_components=[1, 2]))
    assert "more may do better" not in repr(select(TEMPLATE, X, n_components=[3, 4]))
