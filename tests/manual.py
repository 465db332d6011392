"""The manual's pages, parsed: their code blocks, links, headings and tables."""

import re
from dataclasses import dataclass
from functools import cache

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode
from support import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# The commands on the others are benchmarks and checks, which take minutes.
USER_PAGES = [page for page in PAGES if not page.stem.startswith(("performance", "architecture", "kernel"))]


@dataclass(frozen=True)
class Block:
    line: int
    language: str
    code: str
    runs: bool  # false after a line of `<!-- not run: the reason -->`


@cache
def tree(page):
    return SyntaxTreeNode(MarkdownIt("commonmark").enable("table").parse(page.read_text()))


def nodes(parent, *kinds):
    return [node for node in parent.walk() if node.type in kinds]


def words(node):
    return "".join(part.content for part in nodes(node, "text", "code_inline"))


def spans(node):
    return [span.content for span in nodes(node, "code_inline")]


def blocks(page):
    def is_marked(node):
        before = node.previous_sibling
        return before and before.type == "html_block" and re.match(r"<!-- not run: \w", before.content)

    return [
        Block(node.map[0] + 1, node.info, node.content, not is_marked(node))
        for node in nodes(tree(page), "fence", "code_block")
    ]


def rows(page):
    """The cells of each table row, by the heading that it stands under."""
    found, heading = {}, None
    for node in nodes(tree(page), "heading", "tbody"):
        if node.type == "heading":
            heading = words(node)
        else:
            found.setdefault(heading, []).extend(row.children for row in node.children)
    return found
