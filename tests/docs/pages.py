"""The examples, links and anchors of the Markdown pages."""

import re
from dataclasses import dataclass
from functools import cache

from tests.conftest import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), ROOT / "simulations/README.md"]

_FENCE = re.compile(r"^( *)(```+|~~~+) *(\w*).*\n((?s:.*?))^ *\2 *$", re.MULTILINE)
# Most commands in a sentence are only named. These are given whole.
_INLINE = re.compile(r"`(python -m [\w.]*\w(?: [^`]*)?|make [^`]+)`")
_SHELL = "", "sh", "bash", "console"


@dataclass(frozen=True)
class Example:
    """A fenced block, or one command of it."""

    page: str
    line: int
    kind: str  # the block's language, or "command", "mention", "edges" or "table"
    text: str
    output: str = ""  # what the page shows under a command

    def __str__(self):
        return f"{self.page}:{self.line}"


@cache
def examples_of(page):
    """In the page's order."""
    text, name, examples = (ROOT / page).read_text(), str(page), []
    for block in _FENCE.finditer(text):
        indent, _, kind, body = block.groups()
        body = re.sub(f"(?m)^{indent}", "", body)
        first = text.count("\n", 0, block.start()) + 2
        if not kind and body.startswith("source,target"):
            kind = "edges"
        elif not kind and "───" in body:
            kind = "table"
        if kind in _SHELL:
            examples += _commands(name, first, body)
        else:
            examples.append(Example(name, first, kind, body))
    prose = _prose(text)
    for found in _INLINE.finditer(prose):
        examples.append(Example(name, prose.count("\n", 0, found.start()) + 1, "mention", found[1]))
    return sorted(examples, key=lambda example: example.line)


def _commands(page, first, body):
    if body.startswith("$ "):
        pattern = r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)"
    else:
        pattern = r"^ *([^#\s](?:.*\\\n)*.*)()"
    for found in re.finditer(pattern, body, re.MULTILINE):
        line = first + body.count("\n", 0, found.start())
        yield Example(page, line, "command", found[1].replace("\\\n", " "), found[2])


def links_of(path):
    """The targets of its links and images, but for those on the web."""
    prose = re.sub(r"`[^`]*`", "", _prose(path.read_text()))
    inline = re.findall(r"\]\(([^)\s]+)[^)]*\)", prose)
    defined = re.findall(r"(?m)^\[[^]]+\]: +(\S+)", prose)
    return [link for link in inline + defined if not re.match(r"[a-z]+:", link)]


def anchors_of(path):
    """The anchors that GitHub gives its headings."""
    anchors, seen = set(), []
    for heading in re.findall(r"(?m)^#+ +(.+)", _prose(path.read_text())):
        slug = re.sub(r"[^\w\- ]", "", heading.strip().lower()).replace(" ", "-")
        anchors.add(f"{slug}-{seen.count(slug)}" if slug in seen else slug)
        seen.append(slug)
    return anchors


def _prose(text):
    """With blank lines in place of the fenced blocks."""
    return _FENCE.sub(lambda block: "\n" * block[0].count("\n"), text)
