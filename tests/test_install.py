import shutil
import subprocess
import sys
import tomllib

import pytest

from tests.cases import ROOT, run_python

FIT = """
import daskem, numpy
model = daskem.GaussianMixture(1, algorithm="em", init_params="random").fit(numpy.arange(5.0)[:, None])
print(daskem.__file__, round(model.means_.item(), 6))
"""


@pytest.fixture
def copy(tmp_path):
    return shutil.copytree(ROOT / "daskem", tmp_path / "daskem", ignore=shutil.ignore_patterns("__pycache__"))


def test_an_install_with_nowhere_to_write_compiles_and_says_so(copy, tmp_path):
    # Files in place of the folders, because permissions would not stop a superuser.
    for folder in copy, *(path.parent for path in copy.glob("**/*/__init__.py")):
        (folder / "__pycache__").touch()
    (tmp_path / "home").touch()
    before = set(tmp_path.rglob("*"))
    nowhere = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(tmp_path / "home"))
    ended = run_python("-c", FIT, cwd=tmp_path, environment=nowhere)
    assert ended.stdout.split() == [str(copy / "__init__.py"), "2.0"], ended.stderr
    assert ended.stderr.count("is compiling") == 1
    assert set(tmp_path.rglob("*")) == before


def test_a_later_run_compiles_nothing():
    run_python("-c", FIT)
    ended = run_python("-c", FIT)
    assert (ended.stdout.split()[-1], ended.stderr) == ("2.0", "")


def test_the_wheel_fits_outside_the_checkout(tmp_path):
    pip = sys.executable, "-m", "pip", "--quiet"
    subprocess.run([*pip, "wheel", "--no-deps", "--no-build-isolation", "--wheel-dir", tmp_path, ROOT], check=True)
    (wheel,), site = tmp_path.glob("daskem-*.whl"), tmp_path / "site"
    subprocess.run([*pip, "install", "--no-deps", "--no-index", "--target", site, wheel], check=True)
    ended = run_python("-c", FIT, cwd=tmp_path, environment={"PYTHONPATH": str(site)})
    assert ended.stdout.split() == [str(site / "daskem" / "__init__.py"), "2.0"], ended.stderr


@pytest.mark.slow
def test_the_lowest_allowed_versions(tmp_path):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [each for group in project["optional-dependencies"].values() for each in group if ">=" in each]
    subprocess.run([sys.executable, "-m", "venv", tmp_path], check=True)
    python = tmp_path / "bin" / "python"

    def install(requirements, *others):
        pins = [each.replace(">=", "==") for each in requirements if "," not in each]
        subprocess.run([python, "-m", "pip", "install", "--quiet", *pins, *others], check=True)

    def pytest_on(*arguments):
        subprocess.run([python, "-m", "pytest", "-q", "-p", "no:cacheprovider", *arguments], cwd=ROOT, check=True)

    install(project["dependencies"] + extras, "pytest", "hypothesis", "moto[server]", "netCDF4", "polars")
    pytest_on("tests/data", "tests/test_seams.py", "tests/test_private_names.py", "tests/test_old_files.py")


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_runs_in_a_fresh_environment(tmp_path, source):
    def run(*command):
        return subprocess.run(command, cwd=tmp_path, check=True, stdout=subprocess.PIPE, text=True).stdout

    run(sys.executable, "-m", "venv", "environment")
    programs, requirement = tmp_path / "environment" / "bin", f"git+{ROOT.as_uri()}"
    if source == "wheel":
        run(programs / "pip", "wheel", "--no-deps", ROOT)
        (requirement,) = tmp_path.glob("daskem-*.whl")
    run(programs / "pip", "install", requirement)
    assert run(programs / "daskem", "demo", "--rows", "500000").count("truth") == 4


def test_a_damaged_cache_is_rebuilt(tmp_path):
    scan = "from daskem.kernels.scans import uniforms; import numpy; print(uniforms(numpy.arange(1), 0))"
    environment = {"NUMBA_CACHE_DIR": str(tmp_path)}
    expected = run_python("-c", scan, environment=environment).stdout
    for pattern in "*.nbc", "*.nbi":
        (path,) = tmp_path.rglob(pattern)
        path.write_bytes(path.read_bytes()[:40])
        runs = [run_python("-c", scan, environment=environment) for _ in range(2)]
        assert [(run.stdout, "is compiling" in run.stderr) for run in runs] == [(expected, True), (expected, False)]
