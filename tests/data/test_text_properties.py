"""Whatever a text table looks like, the rows that come out are those that went in, or the error names the line."""

import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import daskem
from daskem.data.tables import text

WORDS = "?", "<LOD", "<0.1", "#DIV/0!", "n.d.", "m/s", "-"


def table(rng):
    """The file's lines, its chosen columns, their values, and the lines in which these hold words."""
    width, n_rows = rng.integers(1, 6), rng.choice([6, 12, 200])
    delimiter = str(rng.choice([",", ";", "\t", "|"]))
    decimal = "," if delimiter == ";" and width > 1 and rng.random() < 0.5 else "."
    names = [f"c{j}" for j in range(width)]
    chosen = np.sort(rng.permutation(width)[: rng.integers(1, width + 1)])
    above = [[], ["# a comment"], ["Casts", ""], ["Casts" + delimiter * (width - 1)]][
        rng.integers(4 if width > 1 else 2)
    ]
    lines, values, wordy = [*above, delimiter.join(names)], rng.normal(0, 40, (n_rows, width)).round(2), []
    n_wordy_at_top = rng.choice([0, 0, 1, 2])
    for number, row in enumerate(values):
        cells = [f"{value:.2f}".replace(".", decimal) for value in row]
        for j in range(width):
            if rng.random() < (0.6 if number < n_wordy_at_top else 0.3 / values.size):
                cells[j] = str(rng.choice(WORDS))
                wordy += [len(lines) + 1] * (j in chosen)
            elif rng.random() < 0.1:
                cells[j], row[j] = str(rng.choice(["", "NA", '""'])), np.nan
        lines.append(delimiter.join(cells))
        lines += [""] * bool(width > 1 and rng.random() < 0.03)
    return lines, [names[j] for j in chosen], values[:, chosen], wordy


@pytest.mark.parametrize("seed", range(8))
def test_rows_are_neither_lost_nor_gained(seed, tmp_path, monkeypatch):
    rng, path, outcomes = np.random.default_rng(seed), tmp_path / "t.csv", set()
    for _ in range(60):
        monkeypatch.setattr(text, "PART_BYTES", int(rng.choice([7, 100, 10**6])))
        lines, chosen, values, wordy = table(rng)
        end = str(rng.choice(["\n", "\r\n"]))
        path.write_bytes((end.join(lines) + end).encode())
        outcomes.add(bool(wordy))
        if not wordy:
            rows = daskem.open(path, variables=chosen)
            assert_array_equal(np.concatenate([part.read().values for part in rows.parts]), values, str(lines))
            continue
        with pytest.raises(ValueError, match=r"line \d") as raised:
            [part.read() for part in daskem.open(path, variables=chosen).parts]
        assert int(re.search(r"line (\d+)", str(raised.value))[1]) in wordy, lines
    assert outcomes == {True, False}
