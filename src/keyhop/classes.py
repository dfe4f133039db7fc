"""From class names as users type them to a model's labels."""

import difflib
import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import lru_cache

from keyhop.errors import KeyhopError

MOST_LISTED = 12


def class_ids(labels: Sequence[str], names: Iterable[str]) -> list[int]:
    """The indices of the labels that `names` ask for. A name that is no label may list several, by commas."""
    known: dict[str, list[int]] = {}
    for index, label in enumerate(labels):
        known.setdefault(class_key(label), []).append(index)
    found: set[int] = set()
    for typed in [names] if isinstance(names, str) else names:
        parts = [typed] if class_key(typed) in known else [part for part in typed.split(",") if part.strip()]
        for name in parts or [typed]:
            if class_key(name) not in known:
                near = difflib.get_close_matches(class_key(name), known, 3)
                offered = [labels[known[key][0]] for key in near or known]
                raise KeyhopError(
                    f"The model has no class {name.strip()!r}. "
                    f"It has {first_few(list(map(repr, offered)))}. Name one of its classes."
                )
            found.update(known[class_key(name)])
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


@lru_cache(maxsize=1 << 14)
def class_key(name: str) -> str:
    """What class names are compared by, so that Red_panda is red panda. What cannot be seen is dropped."""
    spaced = re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFKC", name))
    return "".join(filter(str.isprintable, spaced)).strip().casefold()
