"""The report, in a real browser."""

import os
import shutil
import subprocess

import lxml.html
import pytest

from tests.support.cli import leafscar
from tests.support.completions import answer, calls, prune, search
from tests.support.site import FIRM, Script

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
HOSTILE = "Lease <script>document.title = 'ran'</script><img src=x onerror=\"document.title = 'ran'\">"


def in_chromium(page, *options):
    quiet = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
    quiet += ["--disable-component-update", "--disable-sync", f"--user-data-dir={page.parent / 'profile'}"]
    as_root = ["--no-sandbox"] if os.geteuid() == 0 else []
    command = [CHROMIUM, "--headless", *quiet, *as_root, *options, page.as_uri()]
    return subprocess.run(command, capture_output=True, check=True, timeout=120).stdout


@pytest.mark.skipif(CHROMIUM is None, reason="Chromium is not on PATH")
async def test_the_page_stands_alone_keeps_markup_as_text_and_prints(site, tmp_path):
    script = Script(calls(search(HOSTILE), thought=HOSTILE), calls(prune("3_0")), answer("7_0", "6_0"))
    page = tmp_path / "report.html"
    async with site.serve(script=script) as replica:
        await replica.ingest(FIRM | {HOSTILE: {"title": HOSTILE, "text": HOSTILE}})
        run = await replica.search(HOSTILE, "script")
        await leafscar(replica, "audit", "report", run.name, "-o", page)
        dom = lxml.html.fromstring(in_chromium(page, "--dump-dom").decode())

        assert dom.findtext(".//title") == f"Search record {run.name}"
        assert dom.xpath("//script | //img | //link | //*[@src or @href or @onerror]") == []
        assert dom.findtext(".//h1") == dom.findtext(".//blockquote") == HOSTILE
        assert "The record is intact." in dom.find_class("verdict")[0].text_content()
        assert ["canteen" in row.text_content() for row in dom.find_class("pruned")] == [True]
        assert len(dom.xpath("//svg//rect[@class='in-view']")) == 3
        in_chromium(page, f"--print-to-pdf={tmp_path / 'report.pdf'}")
        assert (tmp_path / "report.pdf").read_bytes().startswith(b"%PDF")

        await replica.EraseDocument(corpus="firm", document_id="chair", reason="The subject asked.")
        await leafscar(replica, "audit", "report", run.name, "-o", page)
    assert "The subject asked." in page.read_text()
    assert "Zyxwvut" not in page.read_text()
