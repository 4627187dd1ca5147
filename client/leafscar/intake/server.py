"""Takes a file over HTTP, and ingests it with its caller's token."""

import asyncio
from collections.abc import AsyncIterator, Set
from contextlib import asynccontextmanager, closing, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from unicodedata import normalize
from urllib.parse import unquote
from weakref import WeakValueDictionary

import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import Route

from leafscar.client import AsyncClient, IngestReport
from leafscar.client.target import Credentials
from leafscar.errors import InvalidArgument, LeafscarError, NotFound, Unauthenticated, Unavailable
from leafscar.home import Home
from leafscar.intake.uploads import Upload
from leafscar.listening import Protocol
from leafscar.readers.limits import MAX_FILE_BYTES, MB
from leafscar.v1.corpus_pb2 import Document, ListFingerprintsRequest

_USAGE = "Send the file as the body of PUT /corpora/CORPUS/documents/ID, as `curl -T` does."
_MOST_CONNECTIONS, _LARGEST_HEAD = 1000, 128 << 10
_STATUSES = {
    "INVALID_ARGUMENT": 400,
    "UNAUTHENTICATED": 401,
    "PERMISSION_DENIED": 403,
    "NOT_FOUND": 404,
    "FAILED_PRECONDITION": 409,
    "RESOURCE_EXHAUSTED": 429,
    "UNAVAILABLE": 503,
    "DEADLINE_EXCEEDED": 504,
}


class Intake:
    """`address` is the service's, or None for the local stack's. `tls` says how to reach it."""

    def __init__(self, address: str | None, tls: Credentials, at_once: int) -> None:
        self._address, self._tls, self._share = address, tls, max(at_once // 2, 1)
        self._slots = asyncio.Semaphore(at_once)
        self._shares = WeakValueDictionary[str, asyncio.Semaphore]()
        self.app = Starlette(
            routes=[
                Route("/corpora/{corpus}/documents/{id:path}", self._put, methods=["PUT"]),
                Route("/healthz", lambda _: PlainTextResponse("ok\n")),
            ],
            exception_handlers=dict.fromkeys((LeafscarError, HTTPException, ClientDisconnect), _refusal),
        )

    async def _put(self, request: Request) -> Response:
        corpus, headers = request.path_params["corpus"], request.headers
        scheme, _, token = headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not (token := token.strip()):
            raise Unauthenticated("The request has no credentials. Send `authorization: Bearer TOKEN`.")
        async with self._client(token, request) as client:
            with suppress(
                NotFound
            ):  # The role is checked before the body is read. The ingest makes the corpus.
                await client.corpus_service.ListFingerprints(
                    ListFingerprintsRequest(corpus=corpus), timeout=30
                )
            kind = headers.get("content-type", "")
            if (
                kind.startswith("multipart/form-data")
                or headers.get("content-encoding", "identity") != "identity"
            ):
                raise HTTPException(415, f"The body is a form, or is compressed. {_USAGE}")
            _check_size(int(headers.get("content-length", 0)))
            upload = await asyncio.to_thread(
                Upload.of, request.path_params["id"], kind, request.scope["query_string"]
            )
            share = self._shares.setdefault(token, asyncio.Semaphore(self._share))
            async with share, self._slots, _received(request) as body:
                with closing(upload.files(body)) as files:
                    sent = set[str]()
                    files.on_item = lambda item: sent.add(item.id if isinstance(item, Document) else "")
                    report = await client.ingest(
                        corpus,
                        (each for each in files),  # Asking which files are unchanged would list every upload.
                        allow_public="allow-public" in upload.flags,
                        allow_takeover="allow-takeover" in upload.flags,
                        clear_metadata="clear-metadata" in upload.flags,
                    )
            if upload.is_archive and any(report.counts.values()) and not report.refused:
                report.deleted = await _delete_former_members(client, corpus, upload, sent)
        return _answer(report)

    @asynccontextmanager
    async def _client(self, token: str, request: Request) -> AsyncIterator[AsyncClient]:
        if not (address := self._address or Home.from_environment().address()):
            raise Unavailable("No local stack is running, and the intake was given no service's address.")
        users, groups = (request.headers.getlist(name) for name in ("leafscar-user", "leafscar-user-groups"))
        if len(users) > 1 or len(groups) > len(users):
            raise InvalidArgument(
                "Send `leafscar-user` at most once, and `leafscar-user-groups` once with it."
            )
        credentials: Credentials = {**self._tls, "token": token, "token_file": None}
        async with AsyncClient(address, **credentials) as client:
            listed = [_decoded(group.strip()) for header in groups if header for group in header.split(",")]
            yield client.on_behalf_of(_decoded(users[0]), listed) if users else client


async def _delete_former_members(client: AsyncClient, corpus: str, upload: Upload, sent: Set[str]) -> int:
    """An archive replaces the one of its id."""
    kept = {normalize("NFC", id_) for id_ in sent}
    held = (each.id for each in await client.documents(corpus) if each.origin.container == upload.container)
    gone = [id_ for id_ in held if normalize("NFC", id_) not in kept]
    await client.delete_documents(corpus, gone)
    return len(gone)


def _decoded(header: str) -> str:
    try:
        return unquote(header.encode("latin-1").decode(), errors="strict")
    except UnicodeError:
        raise InvalidArgument("A user's name, and each group's, is percent-encoded UTF-8.") from None


@asynccontextmanager
async def _received(request: Request) -> AsyncIterator[Path]:
    with TemporaryDirectory(prefix="leafscar-") as folder:  # Only its owner can open it.
        try:
            with (body := Path(folder, "body")).open("wb") as file:
                async for piece in request.stream():
                    _check_size(file.tell() + len(piece))
                    file.write(piece)
        except OSError as error:
            raise Unavailable(f"The intake cannot store the file: {error.strerror}.") from None
        yield body


def _check_size(size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise HTTPException(
            413, f"The file is over the limit of {MAX_FILE_BYTES // MB:,} MB. Split it into several."
        )


def _answer(report: IngestReport) -> Response:
    if any(report.counts.values()):
        return JSONResponse(report.as_json(), 201 if report.added else 200)
    message = str(report.refused[0]) if report.refused else "The file holds no document."
    return JSONResponse({"code": "invalid_argument", "message": message} | report.as_json(), 422)


def _refusal(request: Request, error: Exception) -> Response:
    if isinstance(error, LeafscarError):
        code, status, message = error.status.lower(), _STATUSES.get(error.status, 500), str(error)
    else:
        status = error.status_code if isinstance(error, HTTPException) else 400
        code, message = "invalid_argument", getattr(error, "detail", "") if status in (413, 415) else _USAGE
    headers = {"www-authenticate": "Bearer"} if status == 401 else None
    return JSONResponse({"code": code, "message": message}, status, headers)


def serve(intake: Intake, host: str, port: int, cert_file: Path | None, key_file: Path | None) -> None:
    uvicorn.run(
        intake.app,
        host=host,
        port=port,
        http=Protocol,
        ws="none",
        access_log=False,  # A URL holds a document's name, and its readers'.
        server_header=False,
        proxy_headers=False,
        limit_concurrency=_MOST_CONNECTIONS,
        h11_max_incomplete_event_size=_LARGEST_HEAD,
        timeout_graceful_shutdown=20,
        ssl_certfile=cert_file,
        ssl_keyfile=key_file,
    )
