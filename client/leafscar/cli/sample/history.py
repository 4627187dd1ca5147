"""A few days' work at the fictional bank, so that the console has something on every page. All of it is real calls."""

from leafscar.client import Client
from leafscar.v1 import audit_pb2, retention_pb2
from leafscar.v1.common_pb2 import RunSelector
from leafscar.v1.corpus_pb2 import Document
from leafscar.v1.search_pb2 import Run

_FICTION = {"sample": "fiction"}
_MARK = "\n\n*Fiction: a sample document.*"
_RATES, _LETTER = "contracts/tallis-print-rates.md", "letters/misfiled.md"
_POLICIES = ["policies/gifts.md", "policies/complaints.md"]
"""The held search sees only these, so that its hold keeps no other document from being erased."""
_TERMS = """Tallis Print charges {} pence for each statement that it prints and posts.

Invoices are due within 30 days. Either party may ask for a review of the rate once a year."""


def is_there(client: Client, corpus: str) -> bool:
    request = audit_pb2.ListRunsRequest(corpus=corpus, selector=RunSelector(labels=_FICTION), page_size=1)
    return bool(client.audit.ListRuns(request).runs)


def make(client: Client, corpus: str) -> None:
    _answer_and_then_amend(client, corpus)
    client.on_behalf_of("idris").search(
        corpus, "Which airline flies to Reykjavik?", policy="single-pass", top_k=3, labels=_FICTION
    )
    _prune_carelessly_and_hold(client, corpus)
    _erase_a_misfiled_letter(client, corpus)


def _answer_and_then_amend(client: Client, corpus: str) -> None:
    """One answer goes out of date, and another misquotes its source."""

    def set_rate(pence: int) -> None:
        client.ingest(
            corpus, [Document(id=_RATES, title="Tallis Print: rates", text=_TERMS.format(pence) + _MARK)]
        )

    def answer(user: str, matter: str, question: str, document_id: str, text: str, quote: str) -> None:
        app = client.on_behalf_of(user)
        run = app.search(
            corpus, question, policy="single-pass", top_k=5, labels={"matter": matter, **_FICTION}
        )
        app.record_answer(run.name, text, [(_passage_of(run, document_id), quote)])

    set_rate(42)
    question = "What does Tallis Print charge for each statement?"
    answer("maren", "2025-031", question, _RATES, "It charges 42 pence.", "42 pence for each statement")
    set_rate(47)
    question = "Does the ceiling on Ondrey Systems' losses apply to fraud?"
    answer(
        "sunniva",
        "2025-017",
        question,
        "contracts/ondrey-systems.md",
        "Yes, it does.",
        "The ceiling applies to fraud",
    )


def _prune_carelessly_and_hold(client: Client, corpus: str) -> None:
    """An agent prunes its best passage and then looks for it again, which makes that prune a suspect."""
    matter = {"matter": "2025-044"}
    run = client.on_behalf_of("maren").open_run(
        corpus, "May staff accept gifts?", labels=matter | _FICTION, filters={"$id": _POLICIES}
    )
    best, *others = run.search("gifts and hospitality").result.shown
    run.prune(best.id)
    run.search("gifts and hospitality")
    run.close([chunk.id for chunk in others[:1]])
    hold = retention_pb2.PlaceHoldRequest(corpus=corpus, runs=RunSelector(labels=matter))
    hold.reason = "Fiction: an inquiry into gifts"
    client.retention.PlaceHold(hold)


def _erase_a_misfiled_letter(client: Client, corpus: str) -> None:
    client.ingest(
        corpus, [Document(id=_LETTER, title="A misfiled letter", text=f"Please close my account.{_MARK}")]
    )
    reason = "Fiction: the letter was filed here by mistake"
    client.retention.EraseDocument(
        retention_pb2.EraseDocumentRequest(corpus=corpus, document_id=_LETTER, reason=reason)
    )


def _passage_of(run: Run, document_id: str) -> str:
    """With another embedder, the document may not be among the results. The best result then stands in."""
    return next((each for each in run.results if each.document_id == document_id), run.results[0]).chunk_id
