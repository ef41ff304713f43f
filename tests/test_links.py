"""Relative links in the README, the contributing guide and the docs lead somewhere."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/**/*.md"))]


def prose(page):
    return re.sub(r"(?ms)^ *```.*?^ *```", "", page.read_text())


def anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"(?m)^#+ (.+)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken_links(page):
    for link in re.findall(r"\]\((?![a-z]+:)([^)\s]+)", prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            yield link


def test_links_resolve():
    assert [f"{page.relative_to(ROOT)}: {link}" for page in PAGES for link in broken_links(page)] == []


@pytest.mark.parametrize("link", ["gone.md", "#gone", "page.md#code"])
def test_a_broken_link_is_noticed(tmp_path, link):
    page = tmp_path / "page.md"
    page.write_text(
        f"# A `title`\n```\n# code\n```\n[good](#a-title) [far](https://example.com) [bad]({link})"
    )
    assert list(broken_links(page)) == [link]
