import json
import os
import pty
import shutil
import signal
import socket
import sys
import termios
import warnings
from contextlib import suppress
from io import StringIO
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
import zarr

import daskem
from daskem import archive
from daskem.cli import main
from tests.cases import assert_same_bits, blobs, rows_for, run_python, start_python, wait_until, write_store

ROWS = rows_for("gaussian")


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs `main` in this process, in a folder with rows.zarr and its model m.npz."""
    monkeypatch.chdir(tmp_path)
    write_store("rows.zarr", ROWS, 100)
    daskem.GaussianMixture(2, random_state=0).fit(ROWS).save("m.npz")

    def run(line, fails=False):
        monkeypatch.setattr(sys, "argv", ["daskem", *line.split()])
        handler = signal.getsignal(signal.SIGTERM)
        with pytest.raises(SystemExit) as ended, warnings.catch_warnings():
            main()
        signal.signal(signal.SIGTERM, handler)
        output, errors = capsys.readouterr()
        assert bool(ended.value.code) == fails, errors
        return errors if fails else output

    return run


@pytest.fixture(scope="module")
def large_store(tmp_path_factory):
    return write_store(tmp_path_factory.mktemp("data") / "large.zarr", blobs(400_000), 50_000)


def files():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def one_error(errors):
    (line,) = (line for line in errors.splitlines() if "compiling" not in line)
    assert line.startswith("Error: ")
    return line


@pytest.mark.parametrize("name", daskem.ESTIMATORS)
def test_fit_show_and_predict_with_each_model(command, name):
    rows = rows_for(name)
    write_store("own.zarr", rows, 100)
    expected = daskem.ESTIMATORS[name](n_components=2, random_state=0).fit("own.zarr")
    assert "Saved to model.npz" in command(f"fit own.zarr -k 2 --model {name} --seed 0")
    assert command("show model.npz") == f"{expected}\n"
    assert json.loads(command("show model.npz --json"), parse_constant=pytest.fail) == expected.to_dict()
    command("predict model.npz own.zarr -o labels.zarr --labels-only")
    np.testing.assert_array_equal(zarr.open_array("labels.zarr"), expected.predict(rows))


def test_json_has_the_parameters(command):
    shown, model = json.loads(command("show m.npz --json")), daskem.load("m.npz")
    for name in "weights", "means", "covariances":
        np.testing.assert_array_equal(shown[name], getattr(model, f"{name}_"))


@pytest.mark.parametrize("where", ["threads", "processes", "cluster"])
def test_each_scheduler(command, large_store, request, where):
    if where == "cluster":
        where = request.getfixturevalue("local_cluster").scheduler_address
    expected = daskem.GaussianMixture(3, random_state=0).fit(large_store)
    command(f"fit {large_store} -k 3 --seed 0 -o m.npz --scheduler {where}")
    assert_same_bits(daskem.load("m.npz"), expected)
    command(f"predict m.npz {large_store} -o out.zarr --scheduler {where}")
    np.testing.assert_array_equal(zarr.open_array("out.zarr/label"), expected.predict(large_store))

    chunk = shutil.copytree(large_store, Path("bad.zarr")) / "c" / "6" / "0"
    chunk.write_bytes(chunk.read_bytes()[:100])
    before = files()
    errors = command(f"predict m.npz bad.zarr -o out.zarr --overwrite --scheduler {where}", fails=True)
    assert "corrupt chunk" in one_error(errors) and "Traceback" not in errors
    assert files() == before


def test_tables_and_reading_options(command):
    frame = pd.DataFrame(ROWS, columns=["a", "b", "c"]).assign(w=np.arange(300) % 3, note="text")
    frame.to_csv("t.csv", sep=";", decimal=",", index=False)
    command("fit t.csv -k 2 --seed 0 --variables a,b --weights w --covariance-type diag --set reg_covar=0.5")
    expected = daskem.GaussianMixture(2, random_state=0, covariance_type="diag", reg_covar=0.5)
    expected.fit(ROWS[:, :2], sample_weight=frame["w"].to_numpy())
    np.testing.assert_allclose(daskem.load("model.npz").covariances_, expected.covariances_)
    for output, read in ("out.csv", pd.read_csv), ("out.parquet", pd.read_parquet):
        command(f"predict model.npz t.csv --variables a,b --proba -o {output}")
        np.testing.assert_array_equal(read(output)["label"], expected.predict(ROWS[:, :2]))
        assert read(output).filter(like="probability").shape == (300, 2)


def test_lengths(command):
    Path("lengths.txt").write_text("100\n200\n")
    command("fit rows.zarr -k 2 --model gaussian-hmm --seed 0 --lengths lengths.txt --max-iter 50")
    expected = daskem.GaussianHMM(2, random_state=0, n_iter=50).fit("rows.zarr", [100, 200])
    assert_same_bits(daskem.load("model.npz"), expected)
    runs = pd.read_csv(StringIO(command("segments model.npz rows.zarr --lengths lengths.txt")))
    pd.testing.assert_frame_equal(runs, pd.DataFrame(expected.segments(ROWS, [100, 200])))
    assert "no steps from 300" in command("plot model.npz rows.zarr --start 300 -o states.svg", fails=True)
    command("plot model.npz --kind convergence -o history.svg")
    assert "<svg" in Path("history.svg").read_text()


def test_select_and_plot(command):
    assert "Lowest bic" in command("select rows.zarr -k 1:3 --covariance-type diag,full --seed 0 --plot k.svg")
    best = daskem.load("model.npz")
    assert (best.n_components, best.covariance_type) == (2, "diag")
    command("plot model.npz rows.zarr --features 0,1 -o fit.svg")
    assert "<svg" in Path("k.svg").read_text() and "<svg" in Path("fit.svg").read_text()


def test_inspect_and_convert(command):
    np.save("rows.npy", ROWS)
    command("convert rows.npy copy.zarr")
    assert_same_bits(daskem.GaussianMixture(2, random_state=0).fit("copy.zarr"), daskem.load("m.npz"))
    description = command("inspect copy.zarr")
    assert "300" in description and "3 of float64" in description


def test_demo(command):
    lines = [line.split() for line in command("demo --rows 50000").splitlines()]
    truth, fit = (np.array([line[1:] for line in lines if line[:1] == [title]], float) for title in ("truth", "fit"))
    assert truth.shape == (4, 7)
    np.testing.assert_allclose(fit, truth, atol=0.15)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("fit absent.zarr -k 2", "absent.zarr"),
        ("fit rows.zarr", "--components"),
        ("fit rows.zarr -k 0", "n_components"),
        ("fit rows.zarr -k 1000", "300"),
        ("fit rows.zarr -k 2 --model nothing", "gaussian-hmm"),
        ("fit rows.zarr -k 2 --model bernoulli", "only 0 and 1"),
        ("fit rows.zarr -k 2 --model poisson --covariance-type diag", "no parameter covariance_type"),
        ("fit rows.zarr -k 2 --set tol", "NAME=VALUE"),
        ("fit rows.zarr -k 2 --scheduler gpu", "threads, processes"),
        ("fit rows.zarr -k 2 --lengths m.npz", "for HMMs"),
        ("fit rows.zarr -k 2 -o absent/m.npz", "does not exist"),
        ("fit rows.zarr -k 2 -o rows.zarr/zarr.json --overwrite", "inside the input"),
        ("fit rows.zarr -k 2 -o rows.zarr/zarr.json", "not a daskem model"),
        ("fit rows.zarr -k 2 --checkpoint m.npz", "it is a model file"),
        ("fit rows.zarr -k 2 --checkpoint model.npz", "a file each"),
        ("fit rows.zarr -k 2 -o labels.csv", "names the model file"),
        ("fit rows.zarr -k 2 --scheduler tcp://127.0.0.1:", "ends in a port"),
        ("segments m.npz rows.zarr", "Only an HMM"),
        ("plot m.npz -o fit.png", "Give DATA"),
        ("select rows.zarr -k 1:2 --plot k.docx", ".docx"),
        ("select rows.zarr -k two", "2:12"),
        ("select rows.zarr -k 5:2", "empty"),
        ("predict m.npz rows.zarr -o rows.zarr --overwrite", "is the input"),
        ("predict m.npz rows.zarr -o m.npz", "exists"),
        ("predict m.npz rows.zarr --feature-dims 0 -o out.zarr", "300 features"),
        ("show rows.zarr/zarr.json", "not a daskem model"),
        ("show absent.npz", "no model file"),
        ("nonsense", "No such command"),
    ],
)
def test_a_mistake_gives_one_line_and_changes_nothing(command, line, cause):
    before = files()
    assert cause in one_error(command(line, fails=True))
    assert files() == before


def test_an_unreachable_scheduler(command):
    with socket.socket() as unused:  # ours, and not listening
        unused.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unused.getsockname()[1]}"
        environment = {"DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "0.5s"}
        ended = run_python("-m", "daskem", "inspect", "rows.zarr", "--scheduler", address, environment=environment)
    assert ended.returncode == 1
    assert address in one_error(ended.stderr)


@pytest.mark.parametrize(
    ("target", "sent", "status", "message"),
    [
        ("group", signal.SIGINT, 130, "Interrupted."),
        ("client", signal.SIGTERM, 143, ""),
        ("worker", signal.SIGKILL, 1, "Error: A worker process died"),
    ],
)
def test_a_fit_that_is_stopped_keeps_its_checkpoint(command, large_store, target, sent, status, message):
    line = f"fit {large_store} -k 3 --seed 0 --algorithm em --tol 0 --checkpoint c"
    arguments = *line.split(), "--max-iter", 10**6, "--scheduler", "processes"

    def n_passes():
        runs = archive.read("c", "checkpoint")["runs"] if Path("c").exists() else []
        return len(runs[0].history) if runs else 0

    options = {"start_new_session": True, "preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    with start_python("-m", "daskem", *arguments, environment={"DASK_NUM_WORKERS": "1"}, **options) as process:
        try:
            wait_until(lambda: n_passes() or process.poll() is not None)
            (worker,) = (each for each in psutil.Process(process.pid).children() if "spawn_main" in str(each.cmdline()))
            os.kill({"group": -process.pid, "client": process.pid, "worker": worker.pid}[target], sent)
            errors = process.communicate(timeout=120)[1]
        finally:
            process.kill()
    assert process.returncode == status
    assert message in errors and "Traceback" not in errors
    assert not worker.is_running()
    assert {path.name for path in Path().iterdir()} == {"rows.zarr", "m.npz", "c"}
    n_iterations = n_passes() + 1
    command(f"{line} --max-iter {n_iterations}")
    command(f"{line.removesuffix(' --checkpoint c')} --max-iter {n_iterations} -o m.npz")
    assert_same_bits(daskem.load("model.npz"), daskem.load("m.npz"))


def test_progress_bars_show_only_on_a_terminal(command):
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 100))
    shown = b""
    with start_python("-m", "daskem", "fit", "rows.zarr", "-k", 2, stderr=terminal) as process:
        os.close(terminal)
        with suppress(OSError):  # how Linux ends a terminal's output
            while piece := os.read(screen, 4096):
                shown += piece
    os.close(screen)
    assert process.returncode == 0
    assert b"fitting" in shown and b"reading" in shown
    one_error(command("fit rows.zarr -k 2 -o m.npz --model poisson", fails=True))


def test_help_imports_nothing_heavy():
    ended = run_python("-X", "importtime", "-m", "daskem", "--help")
    imported = {line.split("|")[-1].strip() for line in ended.stderr.splitlines()}
    assert "click" in imported and not imported & {"numpy", "dask", "numba", "sklearn"}
    assert all(name in ended.stdout for name in ("fit", "select", "predict", "show", "inspect", "convert", "plot"))
