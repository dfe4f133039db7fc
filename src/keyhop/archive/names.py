"""A name for each input's results that no other input has."""

import os
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import count
from pathlib import Path

from keyhop.files import fingerprint

# File systems allow 255, and the rest is for a hash and the suffixes.
MOST_NAME_BYTES = 220


def choose_names(stems: Mapping[str, str], taken: Iterable[str]) -> dict[str, str]:
    """From each input's origin and stem to its name, whatever their order.

    That is the stem if no other wants or has it, else the stem and its folder, else the stem and a hash.
    """
    names: dict[str, str] = {}
    used = set(map(_folded, taken))
    for attempt in count():
        wishes = {
            origin: _wish(origin, stem, attempt) for origin, stem in stems.items() if origin not in names
        }
        if not wishes:
            break
        rivals = Counter(map(_folded, wishes.values()))
        names |= {
            origin: wish
            for origin, wish in wishes.items()
            if rivals[_folded(wish)] == 1 and _folded(wish) not in used
        }
        used |= set(rivals)
    return names


def _wish(origin: str, stem: str, attempt: int) -> str:
    folder = next((parent.name for parent in Path(origin).parents if parent.name != stem), "")
    if attempt == 0:
        return _shortened(stem)
    if attempt == 1 and folder:
        return _shortened(f"{stem}-{folder}")
    return f"{_shortened(stem)}-{fingerprint(origin, attempt)[:8]}"


def _shortened(name: str) -> str:
    while len(os.fsencode(name)) > MOST_NAME_BYTES:
        name = name[:-1]
    return name


def _folded(name: str) -> str:
    """Many disks tell neither cases nor Unicode's forms apart."""
    return unicodedata.normalize("NFC", name).casefold()
