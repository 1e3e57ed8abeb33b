"""The command that draws a model."""

from contextlib import nullcontext
from typing import Any

import click

import daskem
from daskem.cli import options as shared
from daskem.cli.progress import task_bars

_KINDS = "auto", "density", "ellipses", "pairs", "map", "states", "profiles", "convergence"


@click.command()
@click.argument("model_file", metavar="MODEL")
@click.argument("data", required=False)
@click.option("-o", "--output", required=True, type=click.Path(dir_okay=False), help="A .png, .svg or .pdf file.")
@click.option("--kind", type=click.Choice(_KINDS), default="auto", help="By default it suits the model and the data.")
@click.option("--features", help="Names or positions of the features to draw, by commas.")
@click.option("--start", type=int, default=0, help="The first step to draw of an HMM's series.")
@click.option("--stop", type=int, help="The step after the last.  [default: 2,000 later]")
@click.option("--overwrite", is_flag=True, help="Replace an existing output.")
@shared.lengths_option
@shared.data_options
def plot(
    model_file: str,
    data: str | None,
    output: str,
    kind: str,
    features: str | None,
    start: int,
    stop: int | None,
    overwrite: bool,
    lengths: str | None,
    **options: Any,
) -> None:
    """Draw a saved model over data."""
    pictures = daskem.plot
    pictures.check_format(output)
    if data is None and kind not in ("profiles", "convergence"):
        raise click.UsageError("Give DATA, or --kind profiles or convergence, which need none.")
    model, output = daskem.load(shared.located(model_file, data, options)), shared.located(output, data, options)
    names = list(getattr(model, "feature_names_in_", ()))
    texts = features.split(",") if features else []
    chosen = [int(text) if text.isdecimal() and text not in names else text for text in texts]
    with nullcontext() if data is None else shared.opened(data, options, model) as rows, task_bars():
        daskem.check_destination(rows, output, overwrite)
        sequences = shared.sequence_options(model, lengths)
        kind = _suitable_kind(model, rows, len(chosen)) if kind == "auto" else kind
        if len(chosen) > {"density": 1, "states": 1, "ellipses": 2, "pairs": len(chosen)}.get(kind, 0):
            raise click.UsageError(f"--features names more features than --kind {kind} draws.")
        first = chosen[0] if chosen else 0
        draw = {
            "density": lambda: pictures.density(model, rows, first),
            "ellipses": lambda: pictures.ellipses(model, rows, chosen or (0, 1)),
            "pairs": lambda: pictures.pairs(model, rows, chosen or None),
            "map": lambda: pictures.label_map(model, rows),
            "states": lambda: pictures.states(model, rows, first, start=start, stop=stop, **sequences),
            "profiles": lambda: pictures.profiles(model, rows),
            "convergence": lambda: pictures.convergence(model),
        }[kind]
        pictures.save(draw(), output)  # type: ignore[no-untyped-call]
    click.echo(f"Wrote {output}")


def _suitable_kind(model: Any, rows: Any, n_chosen: int) -> str:
    if len(rows.shape or ()) >= 2 + bool(rows.result_axes) and not n_chosen:
        return "map"
    if hasattr(model, "transmat_"):
        return "states"
    n_features = n_chosen or model.n_features_in_
    if n_features == 1:
        return "density"
    if not hasattr(model, "covariance_matrices"):
        return "profiles"
    return "ellipses" if n_features == 2 else "pairs"
