"""The console where it meets odd names, holds, forks and versions."""

from tests.support.web import browsing


def runs_on(page):
    return [link.removeprefix("/") for link in page.tree.xpath("//a[@class='subject']/@href")]


async def test_a_text_that_was_pasted_with_direction_marks_can_be_erased(replica):
    pasted = "\u202a+44 20 7946 0958\u202c"  # As phones and mail programs copy a number.
    await replica.ingest({"card": "Call +44 20 7946 0958."})
    async with browsing(replica) as reader:
        preview = await reader.get("/requests/erase", text=pasted)
        assert set(preview.tree.xpath("//input[@name='text']/@value")) == {pasted}
        await reader.submit(preview, "/erase", reason="114", understood="on")
        assert "Nothing holds" in (await reader.get("/requests", text="7946 0958")).text
