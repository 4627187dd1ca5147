"""`trial`, `wording`, and what `doctor` says of a deployment of Context-1."""

import json

import pytest

from leafscar.operations.health.doctor import diagnose
from tests.support.cli import leafscar
from tests.support.completions import answer, calls, grep, prune, search
from tests.support.model_server import ModelServer
from tests.support.site import FIRM

TOOLS = {
    "search_corpus": "query",
    "grep_corpus": "pattern",
    "read_document": "doc_id",
    "multi_tool_use": "tool_calls",
    "prune_chunks": "chunk_ids",
}
SOURCES = {
    "prompts.py": """
raise SystemExit("This must never run.")

def get_retrieval_subagent_prompt(question: str, *, most: int = 30) -> str:
    \"\"\"About it.\"\"\"
    return f"Find {most} for <query>{question}</query> as <Document id={{document_id}}>"

def get_retrieval_subagent_budget_exhausted_message(now, threshold):
    return f"[{now}/{threshold}] " "Too " + "much."
""",
    "agent.py": 'def call(self, used):\n    return f"Error: full ({used}/{self.threshold_budget}). " "Prune.", None',
    "tools.py": "\n".join(
        f'S = ToolSchema(name="{tool}", description=("Does " "{tool}."), parameters={{"{argument}": {{}}}})'
        for tool, argument in TOOLS.items()
    ),
}


@pytest.fixture
def checkout(tmp_path):
    (tmp_path / "harness").mkdir()
    for name, source in SOURCES.items():
        (tmp_path / "harness" / name).write_text(source)
    return tmp_path


async def test_a_wording_file_is_made_without_running_the_checkout_and_doctor_knows_it(site, checkout):
    await leafscar(None, "wording", checkout, "-o", file := checkout / "wording.json")
    made = json.loads(file.read_text())
    assert (made["over_budget"], made["rejected"]) == (
        "[{used}/{soft}] Too much.",
        "Error: full ({used}/{soft}). Prune.",
    )
    assert made["tools"]["grep_corpus"] == {"about": "Does grep_corpus.", "pattern": ""}

    async def differences(**settings):
        checks = await diagnose(site.settings(model_url=server.url, **settings))
        return {
            check.name.removeprefix("differs: "): check.detail
            for check in checks
            if check.name.startswith("differs")
        }

    async with (
        ModelServer([calls(search("a")), answer()]) as server,
        site.serve(model_url=server.url, wording_file=file) as replica,
    ):
        await replica.ingest(FIRM)
        context = await replica.GetContext(run=(await replica.search("caps", policy="context-1")).name)
        assert "Find 30 for <query>caps</query> as <Document id={document_id}>" in context.prompt_text
        assert (await differences()).keys() == {"wording", "embedder", "reranker", "chunks", "search"}
        nearer = await differences(wording_file=file, chunk_tokens=512, temperature=0.5)
    assert nearer.keys() == {"embedder", "reranker", "chunks", "temperature", "search"}
    assert nearer["chunks"].endswith("at most 200 in firm.")


@pytest.mark.parametrize(
    ("name", "source", "cause"),
    [
        ("prompts.py", SOURCES["prompts.py"].replace("{most}", "{open('x')}"), "line 6 is not plain text"),
        ("prompts.py", "def (", "invalid syntax"),
        ("prompts.py", "", "no function get_retrieval_subagent_prompt"),
        ("tools.py", "S = ToolSchema(name=str(1))", "not plain data"),
        ("agent.py", None, "no such file"),
    ],
)
async def test_a_checkout_that_cannot_be_read_is_refused_with_the_cause(checkout, name, source, cause):
    path = checkout / "harness" / name
    path.unlink() if source is None else path.write_text(source)
    refused = await leafscar(None, "wording", checkout, "-o", checkout / "wording.json", status=1)
    assert cause in " ".join(refused.err.split()) and not (checkout / "wording.json").exists()


async def test_a_trial_sets_a_scripted_models_figures_beside_the_published_and_says_whose_they_are(
    site, tmp_path
):
    (folder := tmp_path / "Our Set").mkdir()
    (folder / "corpus.jsonl").write_text(
        "\n".join(json.dumps({"_id": id_, "text": text}) for id_, text in FIRM.items())
    )
    (folder / "queries.jsonl").write_text(
        "\n".join(json.dumps({"_id": f"q{n}", "text": "vessel lease"}) for n in range(3))
    )
    (folder / "qrels.tsv").write_text(
        "".join(f"q{n}\t{id_}\t1\n" for n in range(3) for id_ in ("cap", "chair"))
    )
    mended = calls(prune("3_0", "6_0")).replace('"3_0"', "3_0")
    script = [calls(search("vessel lease"), grep("TL"), grep("chair")), mended, answer("4_0")]
    async with ModelServer(script) as server, site.serve(model_url=server.url) as replica:
        [figures] = (await leafscar(replica, "trial", folder, "--json")).lines
        printed = (await leafscar(replica, "trial", folder, "--limit", "1")).out
        assert (await replica.GetCorpus(corpus="trial-our-set")).corpus.chunk_tokens == 512
    expected = {
        "trajectory recall": 1,
        "output recall": 0.5,
        "prune accuracy": 0.5,
        "turns": 3,
        "calls a turn": 2,
    }
    assert {name: figures[name] for name in expected} == expected
    assert figures["turns repaired"] == pytest.approx(1 / 3) and figures["cache hits"] > 0.4
    assert (figures["served"], figures["isContext1"]) == (["scripted/model"], False)
    assert "That is not Context-1" in printed and "0.941" in printed
