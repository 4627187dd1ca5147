import pytest

from leafscar import errors
from tests.support.completions import answer, calls, grep
from tests.support.site import FIRM, Script, documents_of


async def test_a_fused_answer_is_withheld_once_a_document_that_a_rollout_saw_is(site):
    secret = {"text": "Petrel will be sold.", "readers": ["board"]}
    async with site.serve(script=Script(calls(grep("Petrel|canteen")), answer("3_0"))) as replica:
        await replica.ingest(FIRM | {"secret": secret})
        insider = await replica.user("in", "search", groups=["board"])
        run = await insider.search(policy="script", rollouts=2)
        assert documents_of(run) == ["canteen"]
        await replica.ingest({"secret": secret | {"readers": ["directors"]}})
        with pytest.raises(errors.PermissionDenied, match="may not read"):
            await insider.GetRun(run=run.name)
