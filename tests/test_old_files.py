"""Files that earlier versions wrote. If one of these fails, mend the code and not the fixture."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import daskem
from tests.fixtures.write import ALGORITHMS, checkpointed

FIXTURES = Path(__file__).with_name("fixtures")
MODELS = sorted(FIXTURES.glob("format-*/model-*.npz"))


def test_every_estimator_has_a_fixture():
    assert {path.stem.removeprefix("model-") for path in MODELS} == set(daskem.ESTIMATORS)


@pytest.mark.parametrize("path", MODELS, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_models_give_the_stored_predictions(path):
    name, model = path.stem.removeprefix("model-"), daskem.load(path)
    with np.load(path.with_name("expected.npz")) as expected:
        rows = expected[f"{name} rows"]
        np.testing.assert_allclose(model.predict_proba(rows), expected[f"{name} probabilities"], atol=1e-9)
        assert model.score(rows) == pytest.approx(expected[f"{name} score"], rel=1e-9)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("folder", sorted(FIXTURES.glob("format-*")), ids=lambda folder: folder.name)
def test_checkpoints_resume(folder, algorithm, tmp_path):
    path, seen = shutil.copy(folder / f"checkpoint-{algorithm}.npz", tmp_path), []
    with np.load(folder / "expected.npz") as expected:
        model = checkpointed(algorithm, checkpoint=path, callback=seen.append).fit(expected["rows"])
        assert seen[0].iteration > 0
        # One online pass does not converge, so its result depends on the details of the search.
        tolerance = 1e-3 if algorithm == "online" else 1e-6
        assert model.score(expected["rows"]) == pytest.approx(expected[f"{algorithm} score"], abs=tolerance)
