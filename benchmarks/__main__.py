import importlib
import os
import platform

import click

SUITES = [
    "iteration",
    "shapes",
    "storage",
    "readers",
    "memory",
    "startup",
    "defaults",
    "search",
    "wide",
    "statisticians",
    "models",
    "sequences",
    "interfaces",
    "cluster",
    "remote",
    "scale",
]


@click.command()
@click.argument("suites", nargs=-1, type=click.Choice(SUITES))
def main(suites):
    """Print the tables of the named suites, or of all. Keep the machine otherwise idle."""
    # Some machines pin OpenBLAS to an older kernel, which would handicap the peers.
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(name, None)
    print(f"{platform.platform()}, Python {platform.python_version()}, {os.cpu_count()} cores")
    for suite in suites or SUITES:
        importlib.import_module(f"benchmarks.{suite}").main()


if __name__ == "__main__":
    main()
