"""`leafscar intake`, as a process of its own, with curl and with the console."""

import asyncio
import hashlib
import io
import json
import shutil
import subprocess
import zipfile
from contextlib import contextmanager

import aiohttp
import pytest

from tests.client.readers.files import pdf
from tests.servers import processes
from tests.support.cli import PROCESS, leafscar
from tests.support.site import ADMIN_TOKEN, FIRM
from tests.support.web import browsing

LEASE = pdf(["A cover page.", "The rent of the boathouse is 40 pounds a week."])


@contextmanager
def intake(folder, port, address):
    """The admin's token is in its environment, where it must not use it."""
    command, url = [*PROCESS, "intake", "--listen", f"127.0.0.1:{port}"], f"http://127.0.0.1:{port}"
    with processes.serving(
        command, f"{url}/healthz", folder / "log", LEAFSCAR_ADDRESS=address, LEAFSCAR_TOKEN=ADMIN_TOKEN
    ):
        yield url


@pytest.fixture(scope="module")
async def served(shared_site, tmp_path_factory):
    port = processes.free_port()
    async with shared_site.serve(http_listen="127.0.0.1:0", intake_url=f"http://127.0.0.1:{port}") as replica:
        await replica.ingest(FIRM)
        with intake(tmp_path_factory.mktemp("intake"), port, replica.address) as replica.intake:
            yield replica


async def put(served, path, body=b"Some text.", token=ADMIN_TOKEN, **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    headers |= {"authorization": f"Bearer {token}"} if token else {}
    async with (
        aiohttp.ClientSession() as session,
        session.put(f"{served.intake}/corpora/{path}", data=body, headers=headers) as reply,
    ):
        return reply.status, await reply.json()


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
async def test_curl_uploads_a_pdf_whose_citation_verifies_against_it(served, shared_site, tmp_path):
    (file := tmp_path / "lease.pdf").write_bytes(LEASE)
    app = await served.user("java", "ingest", "search")
    url = f"{served.intake}/corpora/firm/documents/smith/lease.pdf?url=https://example.com/lease.pdf&metadata=year=2024"
    command = "curl", "-sS", "--noproxy", "*", "-T", file, "-H", f"authorization: Bearer {app.token}", url
    done = await asyncio.to_thread(subprocess.run, command, capture_output=True, check=True)
    assert json.loads(done.stdout) == {"added": 1, "updated": 0, "unchanged": 0, "deleted": 0, "refused": []}

    run = await app.search("rent of the boathouse")
    best = run.results[0]
    assert (best.document_id, best.page, best.metadata["year"]) == ("smith/lease.pdf", 2, 2024)
    assert best.source.sha256 == hashlib.sha256(LEASE).hexdigest()
    assert "https://example.com/lease.pdf#page=2" in (await leafscar(app, "run", "get", run.name)).out
    await leafscar(served, "audit", "export", run.name, "-o", bundle := tmp_path / "bundle")
    line = "verify", bundle, "--key", shared_site.keys.signer.verifier_key, "--original", file
    await leafscar(None, *line)
    file.write_bytes(LEASE[:200] + bytes([LEASE[200] ^ 1]) + LEASE[201:])
    await leafscar(None, *line, status=1)


async def test_the_status_says_what_became_of_the_file(served):
    path, kind = "notes/documents/minutes.v2", {"content_type": "text/html"}
    assert (await put(served, f"{path}?readers=legal&denied=user:omar", b"<p>One.</p>", **kind))[0] == 201
    assert (await put(served, f"{path}?readers=legal&denied=user:omar", b"<p>Two.</p>", **kind))[1][
        "updated"
    ] == 1
    for query, cause in (("", "has readers"), ("?readers=legal", "lower the wall")):
        status, said = await put(served, path + query, b"<p>Three.</p>", **kind)
        assert status == 422 and cause in said["message"]
    assert (await put(served, f"{path}?readers=public&denied=", b"<p>Four.</p>", **kind))[0] == 200
    assert (await served.GetDocument(corpus="notes", document_id="minutes.v2")).chunks[
        0
    ].passage.text == "Four."


@pytest.mark.parametrize(
    ("path", "options", "status", "cause"),
    [
        ("a.txt", {"token": ""}, 401, "no credentials"),
        ("a.txt", {"token": "wrong"}, 401, "unknown"),
        ("a.txt?reader=legal", {}, 400, "no parameter 'reader'"),
        ("a.txt?readers=", {}, 400, "is empty"),
        ("a.txt?readers=legal,board", {}, 400, "one group"),
        ("a.txt?allow-public=no", {}, 400, "`true` or `false`"),
        ("a.txt?url=a:1&url=a:2", {}, 400, "twice"),
        ("", {}, 400, "id is 1 to"),
        ("a.txt", {"leafscar_user_groups": "legal"}, 400, "leafscar-user"),
        ("a.txt", {"content_type": "multipart/form-data; boundary=x"}, 415, "curl -T"),
        ("a.txt", {"body": b""}, 422, "empty"),
        ("a.pdf", {}, 422, "a.pdf"),
    ],
)
async def test_a_bad_request_is_refused_with_its_cause(served, path, options, status, cause):
    got, said = await put(served, f"firm/documents/{path}", **options)
    assert got == status and cause in said["message"], said


@pytest.mark.parametrize(
    ("role", "size", "status"), [("search", 10**8, b"403"), ("ingest", 2 * 10**9, b"413")]
)
async def test_the_role_and_the_size_are_checked_before_the_body_comes(served, role, size, status):
    caller = await served.user(f"only-{role}", role)
    reader, writer = await asyncio.open_connection(*served.intake.removeprefix("http://").split(":"))
    head = f"PUT /corpora/firm/documents/a HTTP/1.1\r\nhost: x\r\nauthorization: Bearer {caller.token}\r\n"
    writer.write(f"{head}content-length: {size}\r\n\r\n".encode())
    assert (await reader.readline()).split()[1] == status
    writer.close()


async def test_an_app_uploads_for_a_user_within_that_users_access(served):
    assert (await put(served, "firm/documents/deal.txt?readers=legal"))[0] == 201
    app = await served.user("portal", "ingest", "delegate")
    status, said = await put(
        served, "firm/documents/deal.txt?readers=public", token=app.token, leafscar_user="In%C3%A8s"
    )
    assert status == 403 and "this user may not read" in said["message"]


async def test_the_console_adds_a_file_and_keeps_the_form_after_a_mistake(served):
    async def add(status=200, **fields):
        form = aiohttp.FormData(
            {"csrf": (await reader.get("/documents/add")).value("csrf"), "corpus": "firm", **fields}
        )
        form.add_field("file", pdf(["The mooring costs 9 pounds."]), filename="mooring.pdf")
        return await reader._checked(reader.session.post("/documents/add", data=form), status)

    async with browsing(served) as reader:
        assert (await reader.get("/documents", corpus="firm")).link("Add a file")
        assert (await add(400, denied="interns")).marked == ["readers"]
        refused = await add(400, readers="public", url="mooring")
        assert "a whole one" in refused.text and refused.value("readers") == "public"
        page = await add(
            readers="legal; user:ines",
            denied="interns",
            document="port/Müller #1.pdf",
            url="https://example.com/m",
        )
        assert "port/Müller #1.pdf was added" in page.text
        assert "legal, user:ines, except interns" in (await reader.get(page.link("Find it"))).text
        shown = await reader.get("/documents/view", corpus="firm", document="port/Müller #1.pdf")
        assert shown.link("Open the original") == "https://example.com/m" and "costs 9 pounds" in shown.text


async def test_it_does_not_listen_beyond_loopback_without_tls():
    assert "unencrypted" in (await leafscar(None, "intake", "--listen", "0.0.0.0:8081", status=1)).err


async def test_an_archive_replaces_the_one_of_its_id(served):
    def zipped(*names):
        with zipfile.ZipFile(body := io.BytesIO(), "w") as archive:
            for name in names:
                archive.writestr(name, f"The memo {name}.")
        return body.getvalue()

    await put(served, "memos/documents/other.zip", zipped("c.txt"))
    await put(served, "memos/documents/up/a.zip", zipped("a.txt", "b.txt"))
    assert (await put(served, "memos/documents/up/a.zip", b"PK damaged"))[0] == 422
    _, told = await put(served, "memos/documents/up/a.zip?denied=user:omar", zipped("a.txt"))
    assert (told["updated"], told["deleted"]) == (1, 1)
    listed = (await served.ListDocuments(corpus="memos")).documents
    assert {each.id for each in listed} == {"other.zip/c.txt", "up/a.zip/a.txt"}
