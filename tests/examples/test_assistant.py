"""A conversation through `examples/assistant.py`, as its user, an auditor and a reviewer each meet it."""

import json
import sys
from pathlib import Path
from zipfile import ZipFile

import pytest

from leafscar.v1 import common_pb2 as common
from tests.support.cli import leafscar
from tests.support.model_server import ModelServer
from tests.support.two_corpora import ingest_both
from tests.support.web import HTTP, browsing

ASSISTANT = [sys.executable, Path(__file__).parents[2] / "examples/assistant.py"]
QUESTIONS = [
    "How much liability must every supplier accept?",
    "What is the cap in the Brackwater supply agreement?",
    "And which law governs it?",
]
TYPED = "\n".join([*QUESTIONS[:2], "/up", QUESTIONS[2], "/down There is no such penalty.", ""])


def write(request):
    """The scripted model cites the first passage, of any turn, that has the words."""
    turns = [
        json.loads(each["content"]) for each in json.loads(request)["messages"] if each["role"] == "user"
    ]

    def cite(words):
        passage = next(each for turn in turns for each in turn["passages"] if words in each["text"])
        return f"[{passage['id']}: “{words}”]"

    match len(turns):
        case 1:
            return f"It is five million euros {cite('at least €5 million')}."
        case 2:
            return f"It is only €3m {cite('capped at €3 million')}."
    return f"Irish law {cite('the law of Ireland')}, with a $2,000,000 penalty {cite('at least €5 million')}."


@pytest.fixture(scope="module")
async def held(shared_site):
    """The replica, what the assistant printed, and the conversation's runs."""
    async with shared_site.serve(**HTTP) as replica, ModelServer([write], model="writer") as model:
        await ingest_both(replica)
        variables = {"OPENAI_BASE_URL": f"{model.url}/v1", "no_proxy": "*"}
        done = await leafscar(
            replica, "writer", "contracts,policies", "ines", program=ASSISTANT, typed=TYPED, **variables
        )
        assert done.err == ""
        yield replica, done.out, [run.name for run in reversed(await replica.listed())]


async def test_each_answer_is_checked_against_all_that_the_conversation_returned(held):
    replica, printed, names = held
    assert "policies: liability\n" in printed and "did not check" not in printed
    assert printed.count("In no cited passage: $2,000,000\n") == printed.count("In no cited passage") == 1
    runs = (await replica.DescribeConversation(run=names[1])).runs
    assert [(run.name, run.query, run.user, run.unsupported, run.rating) for run in runs] == [
        (names[0], QUESTIONS[0], "ines", False, common.RATING_UNSPECIFIED),
        (names[1], QUESTIONS[1], "ines", False, common.RATING_UP),
        (names[2], QUESTIONS[2], "ines", True, common.RATING_DOWN),
    ]
    [last] = runs[2].answers
    assert [each.run for each in last.citations] in (["", names[0]], ["", names[1]])
    assert (last.model, QUESTIONS[0] in last.prompt) == ("writer", True)


async def test_its_package_verifies_offline(shared_site, held, tmp_path):
    replica, _, names = held
    await leafscar(
        replica, "audit", "export", "--conversation", names[2], "-o", package := tmp_path / "chat.zip"
    )
    [checked] = (
        await leafscar(None, "verify", package, "--key", shared_site.keys.verifier_keys[-1], "--json")
    ).lines
    assert (checked["ok"], checked["runs"], checked["answers"]) == (True, "3", "3")
    with ZipFile(package) as files:
        index, page = files.read("index.html").decode(), files.read(f"{names[2]}.html").decode()
    assert "Follows search 2." in index and "1 unsupported" in index
    for words in (
        "The record is intact",
        "Not supported by what it cites",
        "$2,000,000",
        "Not judged",
        "no such penalty",
    ):
        assert words in page


async def test_the_console_and_the_command_line_show_it_as_one_thread(held):
    replica, _, names = held
    async with browsing(replica) as reader:
        thread = await reader.get((await reader.get("/")).link("a follow-up"))
        assert (await reader.get(f"/{names[0]}")).link("The conversation") == f"/{names[0]}/conversation"
        assert "Not supported by what it cites" in (await reader.get(f"/{names[2]}")).text
        overview = await reader.get("/overview")
        assert (await reader.get(overview.link("rated down"))).runs == [names[2]]
    shown = (await leafscar(replica, "audit", "conversation", names[0])).out
    order = [
        QUESTIONS[0],
        "five million",
        QUESTIONS[1],
        "is only €3m",
        QUESTIONS[2],
        "Irish law",
        "no such penalty",
    ]
    for text in (thread.text, shown):
        assert sorted(order, key=text.index) == order
    assert "Not judged" in thread.text and thread.text.count("Not supported") == 1
    for option in (["--unsupported"], ["--rated", "down"]):
        assert [
            run["name"] for run in (await leafscar(replica, "audit", "runs", *option, "--json")).lines
        ] == [names[2]]


async def test_a_reviewer_gives_a_verdict_and_an_officer_holds_and_erases_it_whole(held):
    replica, _, names = held
    async with browsing(await replica.user("reviewer", "review", corpus="*")) as reader:
        page = await reader.get((await reader.get("/review/answers", corpus="policies")).link(QUESTIONS[2]))
        assert "governed by the law of Ireland" in page.text and QUESTIONS[0] in page.text
        empty = await reader.submit(page, "/view", verdict="no", comment="It is invented.")
        assert "No answer is waiting" in empty.text
        assert (
            "3 answers waiting" not in (drawn := await reader.submit(empty, "/answers")).text
            and len(drawn.rows) == 2
        )
    done = await leafscar(replica, "review", "contracts", "--answers", typed="y\ns\n")
    assert "Waiting: 1 answer." in done.out and "is only €3m" in done.err

    async with browsing(replica) as reader:
        thread = await reader.get(f"/{names[1]}/conversation")
        assert "reviewed: wrong It is invented." in thread.text
        hold = await reader.submit(await reader.get(thread.link("Hold")), "/new", reason="A dispute.")
        assert "cannot be erased" in (await reader.get(thread.link("Erase"))).text
        await leafscar(replica, "erase-run", names[2], "--reason", "A request.", "--yes", status=1)
        await reader.submit(hold, "/release", reason="Settled.")
        await reader.submit(
            await reader.get(thread.link("Erase")), "/erase", reason="A request.", understood="on"
        )
        assert (await reader.get(f"/{names[1]}/conversation")).text.count("The question was erased") == 3
    assert await replica.problems() == []
