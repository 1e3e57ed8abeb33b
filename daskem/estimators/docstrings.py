"""An estimator's docstring lists all its parameters and attributes, though each is described only once."""

import inspect
import re
from collections.abc import Iterable

_LISTS = "Parameters", "Attributes"


def _sections(docstring: str | None) -> dict[str, str]:
    opening, *titled = re.split(r"\n\n(\w+)\n-+\n", inspect.cleandoc(docstring or ""))
    return {"": opening, **dict(zip(titled[::2], titled[1::2], strict=True))}


def with_inherited_entries(docstring: str | None, of_bases: Iterable[str | None]) -> str:
    own, bases = _sections(docstring), [_sections(each) for each in of_bases]
    lists = {}
    for title in _LISTS:
        entries: dict[str, str] = {}
        for sections in own, *bases:
            for entry in re.findall(r"^\w.*(?:\n +.*)*", sections.get(title, ""), re.MULTILINE):
                entries.setdefault(re.split(r" :|\n", entry)[0], entry)
        lists[title] = "\n".join(sorted(entries.values(), key=lambda entry: not entry.startswith("n_components ")))
    sections = {**lists, **own, **lists}
    return (sections.pop("") or bases[0][""]) + "".join(
        f"\n\n{title}\n{'-' * len(title)}\n{text}" for title, text in sections.items()
    )
