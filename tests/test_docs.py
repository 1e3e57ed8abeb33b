"""The manual builds, its code runs, and it keeps up with the product."""

import inspect
import re
import subprocess
import sys
import types
from pathlib import Path

import hmmlearn.hmm
import matplotlib.pyplot as plt
import pytest
import sklearn.mixture

import daskem

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
RELEASE = "25a3745"
RELEASED_PAGES = ["README.md"] + [
    f"docs/{name}.md"
    for name in "index data tables fitting models hmm your-own-model clusters files plots coming-from".split()  # noqa: SIM905
]
BLOCK = re.compile(r"^(<!-- not run -->\s*\n)?```python\n(.*?)^```", re.MULTILINE | re.DOTALL)


def blocks_of(text):
    """Each is padded, so that a traceback has the page's line numbers."""
    return ["\n" * text.count("\n", 0, match.start(2)) + match[2] for match in BLOCK.finditer(text) if not match[1]]


def read(page):
    return (ROOT / page).read_text(encoding="utf-8")


def test_blocks_are_found_unless_marked():
    text = "```python\na\n```\n<!-- not run -->\n```python\nb\n```\n```sh\nc\n```\n```python\nd\n```\n"
    assert blocks_of(text) == ["\na\n", "\n" * 11 + "d\n"]


@pytest.mark.parametrize("page", [page for page in PAGES if blocks_of(read(page))], ids=lambda page: page.name)
def test_the_code_of_a_page_runs(page, tmp_path, monkeypatch):
    run(blocks_of(read(page)), page, tmp_path, monkeypatch)


@pytest.mark.parametrize("page", RELEASED_PAGES)
def test_the_code_of_the_released_manual_runs_unchanged(page, tmp_path, monkeypatch):
    shown = subprocess.run(["git", "show", f"{RELEASE}:{page}"], cwd=ROOT, capture_output=True, encoding="utf-8")
    if shown.returncode:
        pytest.skip("the release is not in this checkout's history")
    assert blocks_of(shown.stdout)
    run(blocks_of(shown.stdout), page, tmp_path, monkeypatch)


@pytest.mark.parametrize("kind", [*daskem.ESTIMATORS.values(), daskem.FamilyMixture, daskem.ModelEstimator])
def test_a_docstring_lists_every_parameter_once(kind):
    section = kind.__doc__.split("Parameters\n----------\n")[1].split("\n\n")[0]
    listed = [name for line in re.findall(r"^(\w[\w, ]*) :", section, re.MULTILINE) for name in line.split(", ")]
    assert sorted(listed) == sorted(inspect.signature(kind).parameters)


def run(blocks, page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = types.ModuleType("__main__")  # a real module, so that the page's classes pickle
    monkeypatch.setitem(sys.modules, "__main__", script)
    try:
        for block in blocks:
            exec(compile(block, str(page), "exec"), vars(script))
    finally:
        plt.close("all")


def test_the_site_builds_without_warnings_and_documents_every_name(tmp_path):
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path]
    built = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert built.returncode == 0, built.stderr
    api = (tmp_path / "api" / "index.html").read_text(encoding="utf-8")
    names = [*daskem.__all__, *(f"plot.{name}" for name in daskem.plot.__all__)]
    assert [name for name in names if f'id="daskem.{name}"' not in api] == []
    shown = re.sub(r"<[^>]*>", "", api)
    assert re.findall(r"daskem\.(?:estimators|engine|data|families|models|protocols)\.\w+", shown) == []
    parameters = {name for kind in daskem.ESTIMATORS.values() for name in inspect.signature(kind).parameters}
    assert [name for name in parameters if not re.search(rf"\b{name}\b", api)] == []


@pytest.mark.parametrize(
    "peer",
    [
        sklearn.mixture.GaussianMixture,
        sklearn.mixture.BayesianGaussianMixture,
        hmmlearn.hmm.GaussianHMM,
        hmmlearn.hmm.PoissonHMM,
        hmmlearn.hmm.CategoricalHMM,
    ],
)
def test_every_difference_from_a_peers_interface_is_listed(peer):
    own = getattr(daskem, peer.__name__)
    theirs, ours = ({p.name: p.default for p in inspect.signature(kind).parameters.values()} for kind in (peer, own))
    different = {name for name in theirs | ours if theirs.get(name, ...) != ours.get(name, ...)}
    lacking = {name for name in dir(peer) if name[0] != "_" and not hasattr(own, name)}
    section = read("docs/coming-from.md").split("\n## ")[1 if peer.__module__.startswith("sklearn") else 2]
    assert [name for name in different | lacking if f"`{name}`" not in section] == []
