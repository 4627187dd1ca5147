"""Chromium, a real issuer, and a firm with some history. SCREENSHOTS names a folder for a picture of each page."""

import asyncio
import os
import re
import shutil
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
from playwright.async_api import async_playwright, expect

from tests.browser.firm import CARELESS, furnish
from tests.servers import install
from tests.servers.processes import free_port

QUIET = "--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"
LOOKS = {"light": ("light", 1280), "dark": ("dark", 1280), "narrow": ("light", 380)}
SERIOUS = """async () => (await axe.run()).violations.filter((each) => ["serious", "critical"].includes(each.impact))
                         .map((each) => `${each.id}: ${each.nodes[0].html}`)"""


@pytest.fixture(scope="session")
async def chromium():
    program = shutil.which("chromium")
    assert program, "Install Chromium, as with `apt-get install chromium`."
    expect.set_options(timeout=30_000)
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(
            executable_path=program, args=[*QUIET, "--no-proxy-server"]
        )
        yield browser
        await browser.close()


@pytest.fixture
async def replica(site, long_ago):
    port, url = free_port(), f"http://127.0.0.1:{free_port()}"
    command = (
        install.tool("node"),
        Path(__file__).with_name("issuer.mjs"),
        install.npm_packages(),
        port,
        f"{url}/sign-in/done",
    )
    issuer = await asyncio.create_subprocess_exec(*map(str, command), stdout=asyncio.subprocess.PIPE)
    settings = {
        "http_listen": url.removeprefix("http://"),
        "oidc_issuer": f"http://localhost:{port}",  # Another site than the console's, as in real use.
        "oidc_audience": "leafscar",
        "oidc_client_id": "console",
        "oidc_client_secret": "the-secret-of-the-tests",
        "oidc_scopes": "groups",
    }
    try:
        await asyncio.wait_for(issuer.stdout.readuntil(b"listening"), 60)
        async with site.serve(policies={"careless": CARELESS}, **settings) as replica:
            replica.runs = await furnish(replica, long_ago)
            yield replica
    finally:
        issuer.terminate()
        await issuer.wait()


@pytest.fixture
def visitor(chromium, replica):
    @asynccontextmanager
    async def signed_in(name, path="/"):
        async with await chromium.new_context(base_url=replica.service.http_url) as context:
            await context.route(
                re.compile(r"^(?!https?://(127\.0\.0\.1|localhost):)"), lambda route: route.abort()
            )
            page = await context.new_page()
            await page.goto(path)
            person = Person(page)
            await person.check("sign-in")
            await person.follow("Sign in with your organisation")
            await page.locator("[name=login]").fill(name)
            await page.locator("[name=password]").fill("any")
            await person.press("Sign-in")
            await person.press("Continue")
            await expect(page.get_by_role("button", name="Sign out")).to_be_visible()
            page.on("pageerror", lambda error: person.faults.append(str(error)))
            page.on("console", lambda said: person.faults.extend([said.text] * ("Policy" in said.text)))
            yield person
            assert person.faults == []

    return signed_in


@pytest.fixture
def linked(chromium):
    """Follows a sign-in link for any replica's key, in a browser that is far from UTC."""

    @asynccontextmanager
    async def signed_in(replica):
        options = {"timezone_id": "Pacific/Auckland", "ignore_https_errors": True}
        async with await chromium.new_context(base_url=replica.service.http_url, **options) as context:
            person = Person(await context.new_page())
            await person.page.goto((await replica.CreateSignInLink()).url)
            yield person
            assert person.faults == []

    return signed_in


class Person:
    def __init__(self, page):
        self.page, self.faults = page, []

    async def follow(self, link, exact=False):
        await self.page.get_by_role("link", name=link, exact=exact).first.click()
        await self.page.wait_for_load_state()

    async def press(self, button):
        await self.page.get_by_role("button", name=button).first.click()
        await self.page.wait_for_load_state()

    async def fill(self, **fields):
        for name, text in fields.items():
            await self.page.locator(f"[name={name}]:visible").last.fill(text)

    async def sees(self, text):
        await expect(self.page.locator("main")).to_contain_text(text)

    async def save(self, control, folder):
        async with self.page.expect_download() as downloading:
            await self.page.get_by_text(control).click()
        download = await downloading.value
        await download.save_as(folder / download.suggested_filename)
        return folder / download.suggested_filename

    async def check(self, name, text=""):
        """In light, in dark and in a narrow window, axe finds nothing serious and nothing sticks out."""
        await self.sees(text)
        await self.page.wait_for_load_state()
        await self.page.evaluate(
            (install.npm_packages() / "node_modules/axe-core/axe.min.js").read_text() + "; 0"
        )
        for look, (scheme, width) in reversed(LOOKS.items()):
            await self.page.emulate_media(color_scheme=scheme)
            await self.page.set_viewport_size({"width": width, "height": 800})
            if folder := os.environ.get("SCREENSHOTS"):
                await self.page.screenshot(
                    path=Path(folder, f"{name}-{look}.png"), full_page=True, caret="initial"
                )
            self.faults += [f"{name}, {look}: {each}" for each in await self.page.evaluate(SERIOUS)]
            if await self.page.evaluate("document.documentElement.scrollWidth") > width:
                self.faults.append(f"{name}, {look}: it is wider than the window")
