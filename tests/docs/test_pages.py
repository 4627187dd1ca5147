"""The tutorial and the README print what they show, and the manual's links lead somewhere.

A `console` block holds commands, each after `$ ` and followed by its output. A `python` block's output is the
`text` block after it. The README's `sh` block installs and starts the stack, which the fixtures do here.
"""

import asyncio
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from leafscar.cli import sample
from leafscar.client import Client
from leafscar.readers import read_paths
from tests.support.cli import environment

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]

BLOCK = re.compile(r"^```(console|python)\n(.*?)^```\n(?:```text\n(.*?)^```)?", re.DOTALL | re.MULTILINE)
COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
ID = re.compile(r"\b[a-z2-7]{20}\b")
"""A random id, such as a run's. The reader copies it from one command's output into the next command."""
VARYING = {
    r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\dZ": "TIME",
    r"\d+\.\d\d s\b": "SECONDS",
    r"at size \d+": "at size SIZE",
    r"^lsk_.*": "TOKEN",
}


def steps(page):
    """Each command of a page, with the output that the page shows for it."""
    for language, body, printed in BLOCK.findall(page.read_text()):
        if language == "python":
            yield f"python -c {shlex.quote(body)}", printed
        else:
            yield from COMMAND.findall(body)


def normalised(output):
    for pattern, placeholder in VARYING.items():
        output = re.sub(pattern, placeholder, output, flags=re.MULTILINE)
    return output.strip()


def follow(page, folder, variables):
    """Types the page's commands into a shell, with our own ids in place of the page's."""
    ids, assignments = {}, []

    def with_our_ids(text):
        return ID.sub(lambda found: ids.get(found[0], found[0]), text)

    for command, shown in steps(page):
        if re.match(r"[A-Z]+=", command):
            assignments.append(with_our_ids(command))
            continue
        script = "\n".join(["exec 2>&1", *assignments, with_our_ids(command)])
        done = subprocess.run(
            ["bash", "-c", script], cwd=folder, env=variables, capture_output=True, text=True
        )
        for theirs, ours in zip(ID.findall(shown), ID.findall(done.stdout), strict=False):
            ids.setdefault(theirs, ours)
        assert normalised(done.stdout) == normalised(with_our_ids(shown)), command
        assert done.returncode == shown.startswith("Error"), command


@pytest.mark.parametrize("name", ["docs/tutorial.md", "README.md"])
async def test_the_page_prints_what_it_shows(name, site, tmp_path):
    assert len(list(steps(ROOT / name))) > 1
    folder = tmp_path / "reader"  # Stands for both the checkout and the reader's home directory.
    (folder / ".leafscar").mkdir(parents=True)
    (folder / ".leafscar/keys.json").symlink_to(site.key_file)
    (folder / "client").symlink_to(ROOT / "client")
    async with site.serve() as replica:
        with Client(replica.address, token=replica.token) as client:  # As `make demo` does.
            await asyncio.to_thread(client.ingest, "demo", read_paths([sample.FOLDER]))
        variables = environment(replica, HOME=folder, COLUMNS=100, NO_COLOR=1)
        variables["PATH"] = f"{Path(sys.executable).parent}:{variables['PATH']}"
        await asyncio.to_thread(follow, ROOT / name, folder, variables)


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_to_a_file_and_a_heading():
    broken = []
    for page in PAGES:
        for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)):
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append((page.name, link))
    assert broken == []


def test_the_readme_lists_every_page():
    listed = re.findall(r"^\|.*\]\((\S+\.md)\)", (ROOT / "README.md").read_text(), re.MULTILINE)
    assert {ROOT / path for path in listed} == set(PAGES[1:])
