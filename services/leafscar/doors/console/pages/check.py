"""Checking a file that was downloaded earlier. The result is signed into its URL, so that it can be shared."""

from datetime import UTC, datetime

from itsdangerous import BadSignature, URLSafeSerializer
from starlette.datastructures import UploadFile
from starlette.responses import Response

from leafscar.doors.console import uploads
from leafscar.doors.console.site import go_to
from leafscar.doors.console.visit import Visit, takes_a_file
from leafscar.errors import InvalidArgument, NotFound
from leafscar.proof.notes import parse_key
from leafscar.record.times import written
from leafscar.v1.audit_pb2 import GetVerifierKeysRequest

_ROLES = "audit", "records"


async def form(visit: Visit) -> Response:
    visit.needs(*_ROLES)
    try:
        report = _signer(visit).loads(signed) if (signed := visit.form.text("result")) else None
    except BadSignature:
        raise NotFound(
            "This address is not that of a check which this service made. Check the file again."
        ) from None
    return await visit.show("check.html", report=report, most_bytes=uploads.MOST_BYTES)


@takes_a_file
async def upload(visit: Visit) -> Response:
    visit.needs(*_ROLES)
    await visit.read_form(uploads.MOST_BYTES, files=1)
    with visit.form:
        if not isinstance(file := visit.form.fields.get("file"), UploadFile) or not file.filename:
            raise InvalidArgument("Choose the file to check.", field="file")
        own_keys = visit.form.text("key").split()
        for key in own_keys:  # A mistyped key says nothing of the file.
            parse_key(key)
        keys = own_keys or list((await visit.audit.GetVerifierKeys(GetVerifierKeysRequest())).verifier_keys)
        async with visit.site.checking:
            report = await uploads.check(file.file, keys)
        report |= {"name": file.filename[:200], "time": written(datetime.now(UTC)), "own_key": bool(own_keys)}
        return go_to("/requests/check", result=_signer(visit).dumps(report))
    return await form(visit)


def _signer(visit: Visit) -> URLSafeSerializer:
    return URLSafeSerializer(visit.site.secret("check"))
