"""From class names as users type them to a model's labels."""

import difflib
import re
import unicodedata
from collections.abc import Iterable, Sequence

from keyhop.errors import KeyhopError

MOST_LISTED = 12


def class_ids(labels: Sequence[str], names: Iterable[str]) -> list[int]:
    """The indices of the labels that `names` ask for. A name that is no label may list several, by commas."""
    known: dict[str, list[int]] = {}
    for index, label in enumerate(labels):
        known.setdefault(_key(label), []).append(index)
    found: set[int] = set()
    for typed in [names] if isinstance(names, str) else names:
        parts = [typed] if _key(typed) in known else [part for part in typed.split(",") if part.strip()]
        for name in parts or [typed]:
            if _key(name) not in known:
                near = difflib.get_close_matches(_key(name), known, 3)
                offered = [labels[known[key][0]] for key in near or known]
                raise KeyhopError(
                    f"The model has no class {name.strip()!r}. "
                    f"It has {first_few(list(map(repr, offered)))}. Name one of its classes."
                )
            found.update(known[_key(name)])
    return sorted(found)


def choose_classes(
    labels: Sequence[str], wanted: Iterable[str] | None, unwanted: Iterable[str] | None
) -> tuple[str, ...] | None:
    """The labels that are left, in the model's order and spelling. None is all of them."""
    kept = set(range(len(labels)) if wanted is None else class_ids(labels, wanted))
    kept -= set(class_ids(labels, unwanted or ()))
    if not kept:
        raise KeyhopError("No class is left to report. Ask for at least one that is not excluded.")
    return None if len(kept) == len(labels) else tuple(labels[index] for index in sorted(kept))


def first_few(names: Sequence[str]) -> str:
    """For a message, which thousands of classes must not swamp."""
    more = f" and {len(names) - MOST_LISTED} more" if len(names) > MOST_LISTED else ""
    return ", ".join(names[:MOST_LISTED]) + more


def _key(name: str) -> str:
    return re.sub(r"[\s_]+", " ", unicodedata.normalize("NFKC", name).casefold()).strip()
