"""Adding a file to a collection. The result is signed into its URL, so that it can be reloaded."""

from itsdangerous import BadSignature, URLSafeSerializer
from starlette.datastructures import UploadFile
from starlette.responses import Response

from leafscar.doors.console.site import go_to
from leafscar.doors.console.visit import Visit, takes_a_file
from leafscar.errors import InvalidArgument, NotFound

MOST_BYTES = 200 << 20
_LISTED = 5


async def form(visit: Visit) -> Response:
    visit.needs("ingest")
    try:
        report = _signer(visit).loads(signed) if (signed := visit.form.text("result")) else None
    except BadSignature:
        raise NotFound("This address is not that of a file which was added here.") from None
    return await visit.show("add.html", corpus=visit.corpus("ingest"), report=report, most_bytes=MOST_BYTES)


@takes_a_file
async def upload(visit: Visit) -> Response:
    visit.needs("ingest")
    await visit.read_form(MOST_BYTES, files=1)
    with visit.form:
        if not (intake := visit.site.intake):
            raise NotFound("The file was not added.")
        if not isinstance(file := visit.form.fields.get("file"), UploadFile) or not file.filename:
            raise InvalidArgument("Choose the file to add.", field="file")
        if not _names(visit.form.text("readers")):
            raise InvalidArgument("Name who may read the file, or write “public”.", field="readers")
        options = [(key, name) for key in ("readers", "denied") for name in _names(visit.form.text(key))]
        options += [("url", visit.form.text("url")), ("ocr", "true" if visit.form.text("ocr") else "false")]
        corpus, name = visit.corpus("ingest"), visit.form.text("document").strip() or file.filename
        report = await intake.send(visit.token, corpus, name, file.file, options)
        causes = [each["cause"][:300] for each in (*report["refused"], *report.get("notices", ()))]
        counts = {key: report[key] for key in ("added", "updated", "unchanged")}
        result = counts | {"name": name, "causes": causes[:_LISTED], "more": len(causes[_LISTED:])}
        return go_to("/documents/add", corpus=corpus, result=_signer(visit).dumps(result))
    return await form(visit)


def _names(typed: str) -> list[str]:
    return [name.strip() for name in typed.split(";") if name.strip()]


def _signer(visit: Visit) -> URLSafeSerializer:
    return URLSafeSerializer(visit.site.secret("add"))
