"""Text, booleans and categories, in every kind of table."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import daskem
from daskem import CategoricalMixture, MixedMixture


def survey(n_rows=600):
    rng = np.random.default_rng(0)
    kind = rng.integers(2, size=n_rows)
    frame = pd.DataFrame({
        "age": rng.normal(30 + 20 * kind, 5),
        "pain": np.array(["None", "mild", "=severe"])[rng.binomial(2, 0.2 + 0.6 * kind)],
        "smokes": rng.random(n_rows) < 0.2 + 0.6 * kind,
        "ward": pd.Categorical(np.array(["west", "east"])[rng.binomial(1, 0.1 + 0.8 * kind)]),
        "visits": rng.poisson(1 + 4 * kind),
    })  # fmt: skip
    frame.loc[::9, "pain"], frame.loc[::11, "age"] = None, np.nan
    return frame


def saved(frame, path):
    (frame.to_csv if path.suffix == ".csv" else frame.to_parquet)(path, index=False)
    return path


FORMS = {
    "csv": lambda frame, folder: saved(frame, folder / "table.csv"),
    "parquet": lambda frame, folder: saved(frame, folder / "table.parquet"),
    "dask": lambda frame, _: dd.from_pandas(frame, npartitions=3),
    "arrow": lambda frame, _: pa.Table.from_pandas(frame),
    "polars": lambda frame, _: polars.from_pandas(frame),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_table_gives_the_same_fit(form, tmp_path):
    frame, settings = survey(), {"families": {"poisson": ["visits"]}, "random_state": 0}
    table = FORMS[form](frame, tmp_path)
    expected, model = (MixedMixture(2, **settings).fit(each) for each in (frame, table))
    assert model.columns_ == {"gaussian": ["age"], "categorical": ["pain", "smokes", "ward"], "poisson": ["visits"]}
    assert [each.tolist() for each in model.categories_] == [
        ["=severe", "None", "mild"],
        [False, True],
        ["east", "west"],
    ]
    assert model.lower_bound_ == pytest.approx(expected.lower_bound_)
    expected.save(tmp_path / "model.npz")
    assert_allclose(daskem.load(tmp_path / "model.npz").score_samples(table), expected.score_samples(frame))


def test_the_likelihood_and_the_count_of_parameters_by_hand():
    frame = survey().dropna()
    model = MixedMixture(2, families={"poisson": ["visits"], "bernoulli": ["smokes"]}, random_state=0).fit(frame)
    joint = model.weights_ * stats.norm.pdf(frame[["age"]], model.means_.T, model.covariances_.ravel() ** 0.5)
    joint *= stats.poisson.pmf(frame[["visits"]], model.rates_.T) * stats.bernoulli.pmf(
        frame[["smokes"]] * 1, model.shares_.T
    )
    for name, labels, table in zip(model.columns_["categorical"], model.categories_, model.probabilities_, strict=True):
        joint *= table.T[pd.Index(labels).get_indexer(frame[name])]
    assert model.aic(frame) == pytest.approx(2 * (1 + 2 * (2 + 1 + 1 + 2 + 1)) - 2 * np.log(joint.sum(axis=1)).sum())


def test_an_unseen_answer_is_missing_and_reported():
    frame = survey()[["pain", "smokes", "ward"]]
    model = CategoricalMixture(2, random_state=0).fit(frame)
    assert "west" in str(model)
    with pytest.warns(UserWarning, match="column 'pain'"):
        assert_allclose(model.score_samples(frame.assign(pain="new")), model.score_samples(frame.assign(pain=None)))


def test_an_array_of_text_and_a_declared_order():
    answers = survey().dropna()[["pain", "ward"]]
    model = CategoricalMixture(2, random_state=0).fit(answers.to_numpy(str))
    assert model.score(answers.to_numpy(object)) == pytest.approx(model.lower_bound_)
    ordered = answers.assign(pain=pd.Categorical(answers.pain, ["None", "unused", "mild", "=severe"]))
    assert CategoricalMixture().fit(ordered).categories_[0].tolist() == ["None", "mild", "=severe"]


def test_batches_keep_the_first_ones_categories():
    frame = survey()[["pain", "ward"]]
    model = CategoricalMixture().partial_fit(frame[:300]).partial_fit(frame[300:].query("ward == 'west'"))
    n_west = (frame.ward == "west").sum()
    assert model.probabilities_[1][0, 1] == pytest.approx(n_west / model.n_samples_)


@pytest.mark.parametrize(
    ("change", "families", "cause"),
    [
        ({"id": [f"p{n}" for n in range(600)]}, None, "column 'id' has 600 different"),
        ({}, {"poisson": ["pain"]}, "'pain' holds categories"),
        ({}, {"poisson": ["age"]}, "column 'age'"),
        ({}, {"poisson": ["absent"]}, "'absent'"),
        ({}, {"gamma": ["age"]}, "'gamma'"),
    ],
)
def test_refusals_name_the_column(change, families, cause):
    with pytest.raises(ValueError, match=cause):
        MixedMixture(2, families=families).fit(survey().assign(**change))


@pytest.mark.parametrize(
    ("name", "n_columns", "n_classes", "log_likelihood", "bic"),
    [
        ("carcinoma", 7, 3, -293.7050, 697.14),
        ("gss82", 4, 3, -2754.545, 5650.93),
        ("election", 12, 3, -21311.54, 43446.66),
    ],
)
def test_polcas_results_from_the_files_as_they_are(reference_data, name, n_columns, n_classes, log_likelihood, bic):
    path = reference_data / f"surveys/{name}.csv"
    rows = daskem.open(path, variables=list(pd.read_csv(path).columns[:n_columns]))
    model = CategoricalMixture(n_classes, random_state=0).fit(rows)
    assert model.lower_bound_ * model.n_samples_ == pytest.approx(log_likelihood, abs=0.02)
    assert model.bic(path) == pytest.approx(bic, abs=0.1)
