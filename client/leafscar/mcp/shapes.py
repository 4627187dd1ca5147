"""What the MCP tools take and give, as a model reads it."""

from typing import Annotated, Any

from google.protobuf.json_format import MessageToDict
from pydantic import BaseModel, ConfigDict, Field

from leafscar.harness.links import link_to
from leafscar.harness.names import not_found, phrase
from leafscar.harness.tools import MOST_AROUND
from leafscar.v1.common_pb2 import CutShort, Verdict
from leafscar.v1.search_pb2 import Answer, Result, Run

_WEAK = "The corpus may not hold the answer: say so rather than guess."
_UNSUPPORTED = "Not all of it checked. Correct it and record it again, or tell the user what is unsupported."

Query = Annotated[str, Field(description="What you need to know, as a whole question.")]
Corpus = Annotated[
    str | list[str],
    Field(
        description="A name from list_corpora, or several to search together. Leave it out if there is only one."
    ),
]
Follows = Annotated[
    str,
    Field(
        description="The `run` of your latest call in this conversation, if there was one. Always give it."
    ),
]
LatestRun = Annotated[str, Field(description="The `run` of your latest call in this conversation.")]
Labels = Annotated[
    dict[str, str] | None,
    Field(
        description='For the record, such as {"matter": "2024-017"}. A follow-up keeps those of the run before it.'
    ),
]
EachSide = Annotated[
    int, Field(ge=1, le=MOST_AROUND, description="How many passages before it, and after it.")
]
Filters = Annotated[
    dict[str, Any] | None,
    Field(
        description='Conditions on metadata, such as {"kind": ["memo", "mail"], "year": {">=": 2020}, '
        '"status": {"!=": "draft"}}, '
        'or on the document\'s id or its prefix, such as {"$id": {"^=": "leases/"}}.'
    ),
]
TopK = Annotated[int, Field(ge=1, le=30, description="How many passages to return.")]
PerDocument = Annotated[
    bool, Field(description='Give only the best passage of each document, for "which contracts…".')
]


class Passage(BaseModel):
    chunk_id: str = Field(default="", description="What to cite it by.")
    corpus: str = ""
    document_id: str
    title: str
    section: str | None
    parents: list[str] = Field(default=[], description="The headings above `section`, outermost first.")
    page: int | None
    url: str | None = Field(default=None, description="Where a person can open its file, at its page.")
    ocr: bool = Field(default=False, description="It was recognised in a scan, so it may have mistakes.")
    start: int = Field(description="The passage's place in its document, in characters.")
    end: int
    text: str
    justification: str
    table_header: str | None = Field(default=None, description="The header of the table that it begins in.")
    score: float | None = Field(default=None, description="How well it fits the question, from 0 to 1.")
    metadata: dict[str, Any] = Field(default={}, description="Its document's metadata.")
    copies: list[str] = Field(default=[], description="Other documents with a copy or a draft of it.")


class Evidence(BaseModel):
    run: str = Field(description="The name of this search in the audit record.")
    policy: str
    cut_short: str | None = Field(description="Set if the search met a limit, and may have missed evidence.")
    weak: bool = Field(default=False, description="True if no passage fits the question well.")
    notice: str | None = Field(default=None, description="What to bear in mind about weak evidence.")
    passages: list[Passage] = Field(description="Best first.")


class Citation(BaseModel):
    model_config = ConfigDict(extra="forbid")

    chunk_id: str
    quote: str | None = Field(default=None, description="A few of its exact words. … marks a gap.")


class Checked(BaseModel):
    run: str
    answer: int = Field(description="Its number among the run's answers.")
    citations: list[str] = Field(description="The verdict on each citation, in order.")
    unsupported_figures: list[str] = Field(
        description="Amounts, dates and numbers that no cited passage has."
    )
    notice: str | None = None


def checked_of(answer: Answer) -> Checked:
    return Checked(
        run=answer.run,
        answer=answer.number,
        citations=[phrase(Verdict, each.verdict) for each in answer.citations],
        unsupported_figures=list(answer.unsupported_figures),
        notice=_UNSUPPORTED if answer.unsupported else None,
    )


def evidence_of(run: Run) -> Evidence:
    cut_short = CutShort.Name(run.cut_short) if run.cut_short else None
    return Evidence(
        run=run.name,
        policy=run.policy,
        cut_short=cut_short,
        weak=run.weak,
        notice=f"{not_found(run.gaps)} {_WEAK}" if run.weak else None,
        passages=list(map(passage_of, run.results)),
    )


def passage_of(result: Result) -> Passage:
    return Passage(
        chunk_id=result.chunk_id,
        metadata=MessageToDict(result.metadata),
        corpus=result.corpus,
        document_id=result.document_id,
        title=result.title,
        section=result.section or None,
        parents=list(result.parents),
        page=result.page or None,
        url=link_to(result.source, result.page) or None,
        ocr=result.ocr,
        copies=list(result.copies),
        start=result.start,
        end=result.end,
        text=result.text,
        justification=result.justification,
        table_header=result.table_header or None,
        score=round(result.score, 3) if result.HasField("score") else None,
    )
