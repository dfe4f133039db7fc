"""The README and docs/, read as GitHub shows them: their blocks, commands, links and anchors."""

import re
import subprocess
from collections import Counter
from itertools import pairwise
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def tokens(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text("utf-8"))


def blocks(page):
    """The language and the text of each."""
    return [(each.info, each.content) for each in tokens(page) if each.type in ("fence", "code_block")]


def spans(page):
    return [span for token in tokens(page) for span in token.children or []]


def links(page):
    return [target for span in spans(page) if (target := span.attrGet("href") or span.attrGet("src"))]


def anchors(page):
    every, seen = tokens(page), Counter()
    for opening, title in pairwise(every):
        if opening.type == "heading_open":
            text = "".join(span.content for span in title.children)
            slug = re.sub(r"[^\w\- ]", "", text.lower()).replace(" ", "-")
            yield f"{slug}-{seen[slug]}" if seen[slug] else slug
            seen[slug] += 1


def commands(block):
    """Bash itself says where each ends, so a loop or a here-document is one command."""
    pending = ""
    for line in block.splitlines(keepends=True):
        pending += line
        checked = subprocess.run(["bash", "-n"], input=pending, capture_output=True, text=True)
        if not (checked.stderr or line.endswith("\\\n")):
            if pending.strip() and not pending.startswith("#"):
                yield pending.strip()
            pending = ""
    assert not pending, f"Bash cannot read: {pending}"


def words(command):
    """Of a simple command, as bash expands them in the working folder."""
    printed = subprocess.run(["bash", "-c", f"printf '%s\\0' {command}"], capture_output=True, check=True)
    return printed.stdout.decode().split("\0")[:-1]
