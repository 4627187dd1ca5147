"""Reaches a replica's HTTP port, as a program or as a browser with no script."""

import asyncio
import base64
import json
import struct
from contextlib import asynccontextmanager

import aiohttp
from google.protobuf import json_format, message_factory
from google.rpc.error_details_pb2 import ErrorInfo
from lxml import html

from leafscar import errors
from tests.support.site import METHODS, Replica

HTTP = {"http_listen": "127.0.0.1:0"}


class OverHttp(Replica):
    """The same calls as JSON, written from the Connect protocol's own description."""

    @classmethod
    def of(cls, replica, **options):
        made = cls(replica.service, None, replica.token, replica.metadata)
        made.options = options
        return made

    async def stream(self, name, /, **fields):
        method = METHODS[name]
        request, response = map(message_factory.GetMessageClass, (method.input_type, method.output_type))
        body, kind = json_format.MessageToJson(request(**fields)).encode(), "application/json"
        if method.server_streaming:
            body, kind = struct.pack(">BI", 0, len(body)) + body, "application/connect+json"
        headers = [
            ("content-type", kind),
            *self.metadata,
            *[("authorization", f"Bearer {self.token}")] * bool(self.token),
        ]
        url = f"{self.service.http_url}/{method.containing_service.full_name}/{name}"
        async with (
            aiohttp.ClientSession() as session,
            session.post(url, data=body, headers=headers, **self.options) as reply,
        ):
            if not method.server_streaming:
                _raise(None if reply.status == 200 else await reply.json())
                yield json_format.Parse(await reply.read(), response())
                return
            while True:
                flags, size = struct.unpack(">BI", await reply.content.readexactly(5))
                data = await reply.content.readexactly(size)
                if flags & 2:
                    _raise(json.loads(data).get("error"))
                    return
                yield json_format.Parse(data, response())


def _raise(error):
    if error:
        info = ErrorInfo.FromString(base64.b64decode(error["details"][0]["value"] + "=="))
        kind = errors.by_reason(info.reason)
        assert error["code"] == kind.status.lower().replace("cancelled", "canceled")
        raise kind(error["message"], run=info.metadata["run"])


class Page:
    def __init__(self, reply, body):
        self.status, self.url, self.headers, self.body = reply.status, reply.url, reply.headers, body
        self.tree = html.fromstring(body) if reply.content_type == "text/html" else None

    @property
    def text(self):
        return " ".join(self.tree.text_content().split())

    @property
    def rows(self):
        return [
            [" ".join(cell.text_content().split()) for cell in row]
            for row in self.tree.xpath("//tbody/tr[td[2]]")
        ]

    @property
    def runs(self):
        return [link.removeprefix("/") for link in self.tree.xpath("//a[@class='subject']/@href")]

    @property
    def marked(self):
        """The controls that are marked as mistaken."""
        return self.tree.xpath("//*[@aria-invalid]/@name")

    def value(self, name):
        return self.tree.xpath("//main//*[@name=$name]", name=name)[-1].value

    def link(self, text):
        return next(a.get("href") for a in self.tree.iter("a") if text in a.text_content())


class Reader:
    def __init__(self, session):
        self.session = session

    async def get(self, path, status=200, **query):
        return await self._checked(self.session.get(path, params=query or None), status)

    async def post(self, path, status=200, headers=None, **fields):
        return await self._checked(self.session.post(path, data=fields, headers=headers), status)

    async def submit(self, page, action, status=200, **fields):
        """Sends the page's form that goes to `action`, with these fields filled in."""
        form = next(
            f for f in page.tree.forms if f.method == "POST" and (f.action or page.url.path).endswith(action)
        )
        outside = page.tree.xpath("//input[@form=$id][@type='hidden' or @checked]", id=form.get("id", ""))
        given = [*form.form_values(), *((each.name, each.value) for each in outside)]
        sent = [(name, value) for name, value in given if name not in fields] + list(fields.items())
        return await self._checked(self.session.post(form.action or page.url.path, data=sent), status)

    async def upload(self, data, status=200, **fields):
        form = aiohttp.FormData({"csrf": (await self.get("/requests/check")).value("csrf"), **fields})
        form.add_field("file", data, filename="evidence")
        return await self._checked(self.session.post("/requests/check", data=form), status)

    async def _checked(self, request, status):
        async with asyncio.timeout(60), request as reply:
            page = Page(reply, await reply.read())
        assert page.status == status, page.text if page.tree is not None else page.body
        return page


@asynccontextmanager
async def browsing(replica, *, sign_in=True):
    async with aiohttp.ClientSession(
        replica.service.http_url, cookie_jar=aiohttp.CookieJar(unsafe=True)
    ) as session:
        if sign_in:
            await Reader(session).get(
                (await replica.CreateSignInLink()).url.removeprefix(replica.service.http_url)
            )
        yield Reader(session)
