"""Options that several commands share, and what they turn into."""

import ast
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import click

import daskem

type Command = Callable[..., None]
type Option = Callable[[Command], Command]


def _together(*options: Option) -> Option:
    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def _literal(text: str) -> object:
    try:
        return ast.literal_eval(text)
    except ValueError, SyntaxError:
        return text


def names(context: click.Context, option: click.Parameter, texts: Sequence[str]) -> list[str] | None:
    return [name for text in texts for name in text.split(",")] or None


def _pairs(context: click.Context, option: click.Parameter, texts: Sequence[str]) -> dict[str, str]:
    if not all("=" in text for text in texts):
        raise click.BadParameter("give NAME=VALUE")
    return dict(text.split("=", 1) for text in texts)


def numbers(context: click.Context, option: click.Parameter, text: str | None) -> list[int] | None:
    """The range "2:5" is 2, 3, 4 and 5; "2:8:3" is 2, 5 and 8; and commas list several."""
    if text is None:
        return None
    try:
        bounds = [[int(number) for number in piece.split(":")] for piece in text.split(",")]
        return [k for first, *rest in bounds for k in range(first, (rest or [first])[0] + 1, *rest[1:])]
    except ValueError, TypeError:
        raise click.BadParameter("give a range such as 2:12, or a list such as 4,8,16") from None


def _storage(context: click.Context, option: click.Parameter, texts: Sequence[str]) -> dict[str, object] | None:
    flags = {"true": True, "false": False}  # nothing else is converted, because a key may consist of digits
    return {name: flags.get(text.lower(), text) for name, text in _pairs(context, option, texts).items()} or None


def located(path: str | None, data: str | None, options: dict[str, Any]) -> Any:
    """The storage options are for DATA and its bucket, or for all other URLs if DATA is local."""
    from daskem.remote.paths import are_in_one_bucket, is_url, locate

    applies = not is_url(data) or are_in_one_bucket(data, path)
    return locate(path, options["storage_options"] if applies else None) if path and is_url(path) else path


storage_option: Option = click.option(
    "--storage-option", "storage_options", multiple=True, callback=_storage, help="NAME=VALUE for fsspec."
)
_DATA_OPTIONS = (
    "variables", "feature_dims", "nodata", "mask", "weights", "counts", "absent_chunks", "delimiter", "decimal",
    "header", "skip_lines", "cache", "sequence", "steps", "absent_features",
)  # fmt: skip

data_options = _together(
    click.option("--variables", multiple=True, callback=names, help="Columns or variables to use, by commas."),
    click.option("--feature-dims", multiple=True, callback=names, help="Axes that hold the features."),
    click.option("--nodata", type=float, help="The value that marks a missing cell."),
    click.option("--mask", help="A variable, column or path that is true for the rows to use."),
    click.option("--weights", help="A variable, column or path with each row's relative weight."),
    click.option("--counts", help="A variable, column or path that says how often each row occurred."),
    click.option("--sequence", help="For HMMs: the column of sequence ids, or file, or all."),
    click.option("--steps", help="For HMMs: a cube's axis of time, or a table's column of dates."),
    click.option("--absent-chunks", type=click.Choice(["error", "fill"]), help="For unwritten chunks."),
    click.option("--absent-features", type=click.Choice(["error", "missing"]), help="For a model's that DATA lacks."),
    storage_option,
    click.option("--cache/--no-cache", default=None, help="Keep fetched or parsed rows on local disk during a fit."),
    click.option("--delimiter", help="Of a text table."),
    click.option("--decimal", help="The decimal mark of a text table."),
    click.option("--header/--no-header", default=None, help="Whether a text table names its columns."),
    click.option("--skip-lines", callback=numbers, help="Lines above a text table's data to leave out, such as 2."),
    click.option(
        "--scheduler",
        default="threads",
        show_default=True,
        help="threads, processes, or a cluster's address such as tcp://host:8786.",
    ),
)

lengths_option: Option = click.option(
    "--lengths", type=click.Path(exists=True, dir_okay=False), help="For HMMs: a text file of sequence lengths."
)

model_options = _together(
    click.option(
        "--model",
        "model_name",
        default="gaussian",
        show_default=True,
        help="gaussian, bayesian-gaussian, student-t, factor, bernoulli, categorical, poisson, mixed, gaussian-hmm, "
        "bernoulli-hmm, categorical-hmm, poisson-hmm, gmm-hmm or autoregressive-hmm.",
    ),
    click.option("--algorithm", type=click.Choice(["auto", "em", "online"])),
    click.option("--tol", type=float, help="The gain a row that may be left."),
    click.option("--max-iter", type=int),
    click.option("--n-init", type=int),
    click.option("--missing", type=click.Choice(["marginalize", "drop", "raise"])),
    click.option("--arcsinh", type=float, help="Take arcsinh(x / this) of every value."),
    click.option("--log", is_flag=True, help="Take the log of every value."),
    click.option("--standardize", is_flag=True, help="Give each feature a mean of 0 and a deviation of 1."),
    click.option("--pca", help="Keep so many principal axes, or this share of the variance."),
    click.option("--per-variable", is_flag=True, help="A PCA for each variable."),
    click.option("--seed", "random_state", type=int, help="Makes the fit repeatable."),
    click.option("--checkpoint", type=click.Path(dir_okay=False), help="Keep the state here, and resume from it."),
    click.option("--set", "settings", multiple=True, callback=_pairs, help="NAME=VALUE: any estimator parameter."),
    click.option("-o", "--output", type=click.Path(dir_okay=False), help="The model file.  [default: model.npz]"),
    click.option("--overwrite", is_flag=True, help="Replace whatever file is there."),
    click.option("--labels", help="A variable, column or path with the rows' known components, and else -1."),
    lengths_option,
)


@contextmanager
def opened(source: str, options: dict[str, Any], like: object = None) -> Iterator[Any]:
    """The rows, with the chosen scheduler in force. It takes its options out of `options`."""
    reading = {name: options.pop(name) for name in _DATA_OPTIONS}
    if reading["feature_dims"]:
        reading["feature_dims"] = list(map(_axis, reading["feature_dims"]))
    reading["steps"] = reading["steps"] and _axis(reading["steps"])
    storage = options.pop("storage_options")
    with scheduler(options.pop("scheduler")):
        yield daskem.open(source, storage_options=storage if "://" in source else None, like=like, **reading)


def _axis(text: str) -> int | str:
    return int(text) if text.lstrip("-").isdigit() else text


def scheduler(name: str) -> Any:
    if "://" in name:
        from distributed import Client

        if not name.rpartition(":")[2].isdecimal():
            raise click.BadParameter("an address ends in a port, as tcp://host:8786 does", param_hint="--scheduler")
        return Client(name)
    if name not in ("threads", "processes"):
        raise click.BadParameter(
            "use threads, processes or an address such as tcp://host:8786", param_hint="--scheduler"
        )
    import dask.config

    return dask.config.set(scheduler=name, chunksize=1)  # or one process would get six tasks at a time


def is_hmm(estimator: Any) -> bool:
    return "n_iter" in estimator.get_params(deep=False)


def fit_options(estimator: Any, lengths: str | None, labels: str | None) -> dict[str, Any]:
    if labels and is_hmm(estimator):
        raise click.UsageError("--labels is for mixtures.")
    return sequence_options(estimator, lengths) | ({"labels": labels} if labels else {})


def sequence_options(estimator: Any, path: str | None) -> dict[str, Any]:
    if path is None:
        return {}
    if not is_hmm(estimator):
        raise click.UsageError("--lengths is for HMMs.")
    import numpy as np

    return {"lengths": np.loadtxt(path, np.int64, ndmin=1, encoding="utf-8-sig")}


def make_estimator(model_name: str, settings: dict[str, str], **given: Any) -> Any:
    if model_name not in daskem.ESTIMATORS:
        raise click.BadParameter(f"use one of {', '.join(daskem.ESTIMATORS)}", param_hint="--model")
    kind = daskem.ESTIMATORS[model_name]
    known = {field.name for field in dataclasses.fields(kind)}
    given["pca"] = given["pca"] and _literal(given["pca"])
    steps = {name: given.pop(name) for name in ("arcsinh", "log", "standardize", "pca", "per_variable")}
    if any(step is not None and step is not False for step in steps.values()):
        given["preprocess"] = daskem.Preprocess(**steps)
    chosen = {name: value for name, value in given.items() if value is not None}
    if "n_iter" in known and "max_iter" in chosen:
        chosen["n_iter"] = chosen.pop("max_iter")
    chosen |= {name: _literal(text) for name, text in settings.items()}
    if unknown := chosen.keys() - known:
        raise click.UsageError(f"--model {model_name} has no parameter {', '.join(sorted(unknown))}.")
    return kind(**chosen)


def model_destination(output: Any, overwrite: bool, rows: object, checkpoint: Any) -> Any:
    """Checked before the fit, which may take hours. A model that -o names is replaced; nothing else is."""
    from daskem.remote.paths import locate, suffix_of

    path = output or "model.npz"
    if (suffix := suffix_of(path)) in (".csv", ".tsv", ".parquet", ".zarr", ".npy", ".nc", ".tif", ".tiff"):
        raise click.UsageError(f"-o names the model file, such as model.npz. `daskem predict` writes {suffix}.")
    if checkpoint and locate(checkpoint) == locate(path):
        raise click.UsageError("The checkpoint and the model need a file each.")
    daskem.check_destination(rows, path, overwrite, is_model=output is not None)
    return path
