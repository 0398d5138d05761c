"""The built manual in Chromium, which can reach nothing but a host of the test's own."""

import os
import re
import subprocess
import sys

import pytest

from tests.support.browser import browsing
from tests.support.manual import ROOT
from tests.support.phone_app import static_host
from tests.support.scenes import until

pytestmark = pytest.mark.long
GUIDE_FOR = {"Raspberry Pi": "guides/raspberry-pi.html", "iPhone": "guides/phone.html"}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    command = [sys.executable, "-m", "mkdocs", "build", "--quiet", "--site-dir", folder]
    subprocess.run(command, cwd=ROOT, env=os.environ | {"NO_MKDOCS_2_WARNING": "1"}, check=True, timeout=600)
    return folder


def search(page, words):
    """Type into the search box, and return the addresses of the results."""
    page("document.querySelector('[name=query]').select(); document.querySelector('[name=query]').focus()")
    page.call("Input.insertText", text=words)
    page.call("Input.dispatchKeyEvent", type="keyUp", key=words[-1])
    links = "[...document.querySelectorAll('.md-search-result__link')].map((link) => link.href)"
    highlighted = words.split()[0].lower()  # each result's address says which words it was found by
    return until(lambda: [link for link in page(links) if highlighted[:5] in link.partition("?h=")[2]], seconds=120)


def test_the_search_finds_the_guides_both_served_and_from_disk(site, tmp_path):
    with static_host(site) as host, browsing(tmp_path) as page:
        page.resize(1280, 800)
        for address in (host.url, f"{site.as_uri()}/"):
            page.open(f"{address}guides/severity.html")
            until(lambda address=address: page("location.href").startswith(address) and page.text(".md-search-result"))
            for words, guide in GUIDE_FOR.items():
                assert f"{address}{guide}" in {link.partition("?")[0] for link in search(page, words)}
        assert not page.errors


def test_no_page_loads_anything_from_another_host(site):
    pages = list(site.rglob("*.html"))
    assert len(pages) > 20
    for path in pages:
        assert not re.findall(r'<(?:script|link|img)\b[^>]+"(?:https?:)?//', path.read_text(encoding="utf-8"))


def test_the_python_page_has_the_docstrings(site):
    page = (site / "python.html").read_text(encoding="utf-8")
    assert "Open a bundle folder" in page
    assert 'id="edgeplant.workflows.search"' in page
