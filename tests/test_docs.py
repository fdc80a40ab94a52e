"""The manual's links, anchors and repository paths lead somewhere, and it lists every setting."""

import re

import pytest

from stream_service.settings.model import Settings
from tests.support.manual import PAGES, ROOT

FOLDERS = (".ci", "benchmarks", "configs", "deploy", "docs", "engine", "stream_service", "tests", "web")


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.S)


def anchors(page):
    """Returns the anchors that GitHub makes from a page's headings."""
    headings = re.findall(r"^#+ (.+)$", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken_links(page):
    broken = []
    for link in re.findall(r"\]\((?!\w+:)([^)]+)\)", prose(page)):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    return broken


def missing_paths(page):
    """A path starts with one of the repository's folders or names a source file, and counts from the root."""
    words = [word for code in re.findall(r"`([^`]+)`", prose(page)) for word in code.split()]
    paths = [
        word for word in words if word.split("/")[0] in FOLDERS or word.endswith((".py", ".js", ".toml"))
    ]
    return [path for path in paths if not (ROOT / path).exists()]


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_a_pages_links_and_paths_exist(page):
    assert broken_links(page) == []
    assert missing_paths(page) == []


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in prose(PAGES[0])] == []


def test_the_tables_of_settings_name_each_setting_once():
    first_cells = re.findall(r"^\| (`.*?) \|", prose(ROOT / "docs/settings.md"), re.M)
    assert sorted(re.findall(r"`(\w+)`", " ".join(first_cells))) == sorted(Settings.model_fields)


def test_the_checks_find_what_is_broken(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# Ray's `work`\n[a](#rays-work) [b](#gone) [c](gone.md) [d](page.md#gone) [e](https://a.example)\n"
        "`engine/loop` `engine/gone` `gone.py` `pytest tests/gone` `/v1/streams`\n```\n# gone\n```\n"
    )
    assert broken_links(page) == ["#gone", "gone.md", "page.md#gone"]
    assert missing_paths(page) == ["engine/gone", "gone.py", "tests/gone"]
