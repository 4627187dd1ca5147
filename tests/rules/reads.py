"""Every RPC that returns text, and the marks in what it returns."""

import io
import json
import re
from itertools import pairwise
from zipfile import ZipFile

from google.protobuf.json_format import MessageToDict

from leafscar import errors
from leafscar.harness import tokens
from leafscar.record.bundle import verify_bundle
from leafscar.record.package import verify_package
from tests.rules.model import CORPORA, CORPUS_OF

MARK = re.compile(r"mark\d+x")
IN_EVERY_TEXT = "entry"
FILES = "ExportRun", "ExportPackage"
_TOKEN_IDS = re.compile(r'TokenIds\\*": ?(\[[\d, ]*\])')
_REFUSALS = errors.PermissionDenied, errors.Unauthenticated, errors.NotFound, errors.FailedPrecondition


def _in_each_corpus(**fields):
    return lambda db: [{"corpus": corpus, **fields} for corpus in CORPORA]


def _of_each_document(db):
    return [{"corpus": CORPUS_OF[document], "document_id": document} for document in db.readers]


# Each gives the requests to make, of the model's documents, versions and runs.
READS = {
    "ListDocuments": _in_each_corpus(),
    "GetDocument": lambda db: [
        {"corpus": each.corpus, "document_id": each.document, "version": each.number}
        for each in db.versions.values()
    ],
    "ListVersions": _of_each_document,
    **dict.fromkeys(
        (
            "GetRun",
            "WatchRun",
            "DescribeRun",
            "DescribeConversation",
            "GetAnswerToReview",
            "ListEvents",
            "GetContext",
        ),
        lambda db: [{"run": run.name} for run in db.runs.values()],
    ),
    "TraceChunk": lambda db: [
        {"run": run.name, "chunk_id": f"{db.versions[serial].number}_0"}
        for run in db.runs.values()
        for serial in run.seen[:2]
    ],
    "ExplainMissing": lambda db: [
        {"run": run.name, "document_id": db.versions[run.seen[0]].document, "text": IN_EVERY_TEXT}
        for run in db.runs.values()
        if run.seen
    ],
    "ListStream": lambda db: [
        {"stream": run.name.replace("runs", kind, 1), "page_size": 1000}
        for run in db.runs.values()
        for kind in ("runs", "answers", "feedback")
    ],
    "ListRuns": _in_each_corpus(with_documents=True),
    "ListStaleAnswers": _in_each_corpus(),
    "ListExposures": _of_each_document,
    "ExportRun": lambda db: [
        {"run": run.name, "everything_read": everything}
        for run in db.runs.values()
        for everything in (False, True)
    ],
    "ExportPackage": lambda db: [
        {"corpus": corpus, "selector": {"runs": [one.name, other.name]}, "everything_read": everything}
        for one, other in pairwise(db.runs.values())
        for corpus in sorted(one.corpora & other.corpora)
        for everything in (False, True)
    ],
    "SamplePrunes": _in_each_corpus(count=100),
    "ListSuspects": _in_each_corpus(),
    "ListAnswersToReview": lambda db: [*_in_each_corpus()(db), *_in_each_corpus(reviewed=True)(db)],
    "GetBacktest": lambda db: [{"corpus": corpus, "backtest": id_} for corpus, id_ in db.backtests],
    "ExportQuestions": _in_each_corpus(),
    "FindText": _in_each_corpus(text=IN_EVERY_TEXT),
    "EraseFound": _in_each_corpus(text=IN_EVERY_TEXT, preview=True),
    "Dispose": _in_each_corpus(preview=True, include_current=True),
}


def marks_in(*texts):
    """Also those that are spelled in token ids."""
    spelled = (tokens.decode(json.loads(ids)) for text in texts for ids in _TOKEN_IDS.findall(text))
    return set(MARK.findall(" ".join((*texts, *spelled))))


def marks_of(*messages):
    return marks_in(*(json.dumps(MessageToDict(message)) for message in messages))


async def read(caller, method, request, verifier_keys):
    """The marks in the answer, and in any refusal. A file that is exported must also verify alone."""
    responses = []
    try:
        async for response in caller.stream(method, **request):
            responses.append(response)
    except (*_REFUSALS, errors.InvalidArgument) as refusal:
        return marks_of(*responses) | marks_in(str(refusal))
    if method not in FILES:
        return marks_of(*responses)
    data = b"".join(response.data for response in responses)
    if method == "ExportRun":
        verify_bundle(data.split(b"\n"), verifier_keys)
        return marks_in(data.decode())
    verify_package(io.BytesIO(data), verifier_keys)
    with ZipFile(io.BytesIO(data)) as package:
        return marks_in(*(package.read(name).decode() for name in package.namelist()))
