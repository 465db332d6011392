"""Links between the pages, and from the code to them."""

import re

import pytest
from manual import PAGES, nodes, tree, words
from support import ROOT

LINKING = sorted({*PAGES, *ROOT.glob("*.md"), *ROOT.glob("examples/**/*.md"), *ROOT.glob("benchmarks/*.md")})


def links(page):
    """The file and the anchor of each relative link."""
    for node in nodes(tree(page), "link", "image"):
        address = node.attrs.get("href") or node.attrs["src"]
        if "://" not in address:
            path, _, anchor = address.partition("#")
            yield (page.parent / path).resolve() if path else page, anchor


def anchors(page):
    """As GitHub makes them."""
    headings = (words(node).lower() for node in nodes(tree(page), "heading"))
    return {re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", LINKING, ids=lambda page: str(page.relative_to(ROOT)))
def test_each_link_leads_to_a_file_and_a_heading(page):
    broken = [
        f"{path}#{anchor}"
        for path, anchor in links(page)
        if not path.exists() or (anchor and anchor not in anchors(path))
    ]
    assert broken == []


def test_the_readme_links_to_every_page():
    readme, *others = PAGES
    assert {page.resolve() for page in others} - {path for path, _ in links(readme)} == set()


def test_the_pages_that_the_code_names_exist():
    files = [*ROOT.glob("tokbin/**/*.py"), *ROOT.glob("cluster/*.*"), ROOT / "Makefile"]
    named = {name for file in files for name in re.findall(r"docs/[\w.-]+\.md", file.read_text())}
    assert named and [name for name in named if not (ROOT / name).exists()] == []
