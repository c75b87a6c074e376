"""The manual against the tree and the program: its links lead somewhere, and it names every flag."""

import re
import subprocess

import pytest
from paths import HERON, ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
COMMANDS = ["run", "serve", "setup", "pull", "info", "quantize", "perplexity", "bench", "doctor"]


def anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def leads_somewhere(page, link):
    name, _, anchor = link.partition("#")
    target = page.parent / name if name else page
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_paths_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)]+)\)", page.read_text())
    paths = re.findall(
        r"`((?:src|tests|scripts|bench|bindings|packaging|cmake|docker)/[a-z0-9_./*]*)`", page.read_text()
    )
    assert [link for link in links if not leads_somewhere(page, link)] == []
    assert [path for path in paths if not any(ROOT.glob(path))] == []


@pytest.mark.parametrize("command", COMMANDS)
def test_every_flag_is_named(command):
    usage = subprocess.check_output([HERON, command, "--help"], text=True)
    flags = [spellings.split(", ") for spellings in re.findall(r"^  (-[\w-]+(?:, -[\w-]+)*)", usage, re.MULTILINE)]
    named = set(re.findall(r"(?<![\w-])-[\w-]+", "".join(page.read_text() for page in PAGES[2:])))
    assert flags
    assert [spellings for spellings in flags if named.isdisjoint(spellings)] == []
