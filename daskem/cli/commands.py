"""The commands."""

import csv
import itertools
import json
import sys
from typing import Any

import click

import daskem
from daskem.cli import options as shared
from daskem.cli.plotting import plot
from daskem.cli.progress import fit_bars, task_bars

_COVARIANCE_HELP = "full, tied, diag, spherical, or one of mclust's EII to VVV."
_model_argument = click.argument("model_file", metavar="MODEL")
_overwrite_option = click.option("--overwrite", is_flag=True, help="Replace an existing output.")


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(daskem.__version__)
def daskem_command() -> None:
    """Expectation-Maximization for data larger than memory.

    DATA is a zarr store, a Parquet, CSV, TSV, GeoTIFF, JPEG 2000, netCDF, HDF5 or .npy file, a URL, or a quoted glob.
    """


daskem_command.add_command(plot)


@daskem_command.command()
@click.argument("data")
@click.option("-k", "--components", "n_components", type=int, required=True, help="Components or states.")
@click.option("--covariance-type", help=_COVARIANCE_HELP)
@click.option("--bootstrap", "n_replicates", type=click.IntRange(2), help="Show errors from so many refits.")
@click.option("--classes", help="A variable, column or path of classes. Fits a classifier, with a mixture for each.")
@shared.model_options
@shared.data_options
def fit(
    data: str,
    output: str | None,
    overwrite: bool,
    lengths: str | None,
    labels: str | None,
    n_replicates: int | None,
    classes: str | None,
    **options: Any,
) -> None:
    """Fit a model and save it."""
    output, options["checkpoint"] = (shared.located(each, data, options) for each in (output, options["checkpoint"]))
    with shared.opened(data, options) as rows, fit_bars() as callback:
        path = shared.model_destination(output, overwrite, rows, options["checkpoint"])
        model = shared.make_estimator(callback=callback, **options)
        given = shared.fit_options(model, lengths, labels)
        if (classes or n_replicates) and (shared.is_hmm(model) or (classes and (labels or n_replicates))):
            raise click.UsageError(
                "--bootstrap and --classes are for mixtures, and --classes goes with neither it nor --labels."
            )
        model = daskem.MixtureClassifier(model).fit(rows, classes) if classes else model.fit(rows, **given)
        model.save(path, overwrite=overwrite)
        click.echo(f"{model}\nSaved to {path}")
        if n_replicates:
            click.echo(f"\n{daskem.bootstrap(model, rows, n_replicates, options['random_state'], **given)}")


@daskem_command.command()
@click.argument("data")
@click.option("-k", "--components", required=True, callback=shared.numbers, help="Such as 2:12, with both ends.")
@click.option("--covariance-type", help=f"all, or any of these by commas: {_COVARIANCE_HELP}")
@click.option("--criterion", type=click.Choice(["bic", "aic", "icl", "heldout"]), default="bic", show_default=True)
@click.option("--plot", "picture", type=click.Path(dir_okay=False), help="Draw the criterion to this file.")
@shared.model_options
@shared.data_options
def select(
    data: str,
    components: list[int],
    covariance_type: str | None,
    criterion: str,
    picture: str | None,
    output: str | None,
    overwrite: bool,
    lengths: str | None,
    labels: str | None,
    **options: Any,
) -> None:
    """Choose the number of components, and save the best model."""
    choices = (
        {"covariance_type": covariance_type if covariance_type == "all" else covariance_type.split(",")}
        if covariance_type
        else {}
    )
    output, options["checkpoint"] = (shared.located(each, data, options) for each in (output, options["checkpoint"]))
    with shared.opened(data, options) as rows, fit_bars() as callback:
        path = shared.model_destination(output, overwrite, rows, options["checkpoint"])
        if picture:
            daskem.plot.check_format(picture)
            daskem.check_destination(rows, picture, overwrite)
        model = shared.make_estimator(callback=callback, **options)
        given = shared.fit_options(model, lengths, labels)
        selection = daskem.select(model, rows, criterion=criterion, n_components=components, **choices, **given)
        selection.best_.save(path, overwrite=overwrite)
    click.echo(f"{selection}\n\n{selection.best_}\nSaved to {path}")
    if picture:
        daskem.plot.save(daskem.plot.selection_curve(selection), picture)


@daskem_command.command()
@_model_argument
@click.argument("data")
@click.option("-o", "--output", required=True, help="A .zarr store, or a .nc, .tif, .parquet or .csv file.")
@click.option("--proba", is_flag=True, help="Add every component's probability.")
@click.option("--labels-only", is_flag=True, help="Leave out confidence and log-density.")
@click.option("--tail-probability", is_flag=True, help="Add how likely a mixture is to make a row as odd.")
@click.option("--keep", multiple=True, callback=shared.names, help="Columns or variables to carry along, by commas.")
@click.option("--filter", "filters", is_flag=True, help="For HMMs: probabilities from the steps up to each alone.")
@_overwrite_option
@shared.lengths_option
@shared.data_options
def predict(
    model_file: str,
    data: str,
    output: str,
    proba: bool,
    labels_only: bool,
    tail_probability: bool,
    keep: list[str] | None,
    filters: bool,
    overwrite: bool,
    lengths: str | None,
    **options: Any,
) -> None:
    """Write each row's label, confidence and log-density."""
    model, output = daskem.load(shared.located(model_file, data, options)), shared.located(output, data, options)
    with shared.opened(data, options, model) as rows, task_bars():
        if filters and not shared.is_hmm(model):
            raise click.UsageError("--filter is for HMMs.")
        given: dict[str, Any] = {"tail_probability": tail_probability, "keep": keep or ()}
        given |= shared.sequence_options(model, lengths) | ({"filter": True} if filters else {})
        proba = proba or (filters and not labels_only)
        model.write(rows, output, proba=proba, labels_only=labels_only, overwrite=overwrite, **given)
    click.echo(f"Wrote {output}")


@daskem_command.command()
@_model_argument
@click.argument("data")
@shared.lengths_option
@shared.data_options
def segments(model_file: str, data: str, lengths: str | None, **options: Any) -> None:
    """Print the runs of one state along an HMM's likeliest path, as CSV."""
    model = daskem.load(shared.located(model_file, data, options))
    if not hasattr(model, "segments"):
        raise click.UsageError(f"Only an HMM has segments, and this is a {type(model).__name__}.")
    with shared.opened(data, options, model) as rows, task_bars():
        runs = model.segments(rows, **shared.sequence_options(model, lengths))
    csv.writer(sys.stdout, lineterminator="\n").writerows(
        map(_inert, row) for row in itertools.chain([runs.dtype.names or ()], runs)
    )


def _inert(cell: object) -> str:
    """A spreadsheet would run text that starts like a formula."""
    return "'" * (isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r"))) + str(cell)


@daskem_command.command()
@_model_argument
@click.option("--json", "as_json", is_flag=True, help="Every parameter, for programs.")
@shared.storage_option
def show(model_file: str, as_json: bool, **options: Any) -> None:
    """Print a saved model."""
    model = daskem.load(shared.located(model_file, None, options))
    click.echo(json.dumps(model.to_dict(), indent=2) if as_json else model)


@daskem_command.command()
@click.argument("data")
@shared.data_options
def inspect(data: str, **options: Any) -> None:
    """Say what would be fitted, without a pass over the data."""
    with shared.opened(data, options) as rows:
        facts = daskem.describe(rows)
    lines = {
        "rows": "unknown until read" if facts["rows"] is None else f"{facts['rows']:,}, shaped {facts['shape']}",
        "dimensions": facts["dims"] and list(facts["dims"]),
        "features": f"{facts['features']} of {facts['dtype']}",
        "names": facts["names"] and list(facts["names"]),
        "masks": ", ".join(["NaN", *facts["masks"]]),
        "tasks": f"{facts['tasks']:,} a pass, for {facts['parts']:,} parts",
        "memory": f"{facts['bytes_per_task'] / 1e6:,.1f} MB of rows a task",
    }
    click.echo("\n".join(f"{name:<11}{value}" for name, value in lines.items() if value))


@daskem_command.command()
@click.argument("data")
@click.argument("output")
@_overwrite_option
@shared.data_options
def convert(data: str, output: str, overwrite: bool, **options: Any) -> None:
    """Write a well-chunked zarr copy, which is quicker to read again and again."""
    output = shared.located(output, data, options)
    with shared.opened(data, options) as rows, task_bars():
        daskem.convert(rows, output, overwrite=overwrite)
    click.echo(f"Wrote {output}")


@daskem_command.command()
@click.option("--rows", "n_rows", type=click.IntRange(1000), default=10_000_000, show_default=True)
@click.option("--scheduler", default="threads", show_default=True, help="threads or processes.")
def demo(n_rows: int, scheduler: str) -> None:
    """Generate a zarr store, fit it, and print the fit beside the truth."""
    from daskem.cli.demo import run_demo

    with shared.scheduler(scheduler):
        run_demo(n_rows)
