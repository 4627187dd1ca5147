"""ReviewService, which review.proto documents."""

from dataclasses import dataclass

from leafscar.doors.gate import CallContext, needs
from leafscar.doors.servicers.paging import Page
from leafscar.doors.servicers.reads import note_read
from leafscar.errors import PermissionDenied
from leafscar.governance.review import answers
from leafscar.governance.review.activity import activity
from leafscar.governance.review.answers import AnswerQueue
from leafscar.governance.review.judgments import Reviews
from leafscar.governance.review.queue import Queue, place_of
from leafscar.ledger import Ledger, Sealer
from leafscar.v1 import review_pb2 as api
from leafscar.v1.common_pb2 import ROLE_AUDIT, ROLE_RECORDS, ROLE_REVIEW, ROLE_SEARCH


@dataclass(frozen=True)
class ReviewService:
    ledger: Ledger
    sealer: Sealer
    reviews: Reviews
    queue: Queue
    answers: AnswerQueue

    @needs(ROLE_REVIEW, ROLE_AUDIT)
    async def ListAnswersToReview(
        self, request: api.ListAnswersToReviewRequest, call: CallContext
    ) -> api.ListAnswersToReviewResponse:
        await note_read(self.ledger, call)
        page = Page(request, "", most=20)
        found = await self.answers.page(call.reader, call.corpus, request, page.after, page.limit)
        listed, token = page.cut(found, answers.place_of)
        total = await self.answers.size(call.reader, call.corpus, request)
        closed = await self.answers.closed_runs(call.reader, call.corpus)
        return api.ListAnswersToReviewResponse(
            answers=listed, next_page_token=token, total=total, closed_runs=closed
        )

    @needs(ROLE_REVIEW, ROLE_AUDIT)
    async def GetAnswerToReview(
        self, request: api.GetAnswerToReviewRequest, call: CallContext
    ) -> api.GetAnswerToReviewResponse:
        await note_read(self.ledger, call)
        return api.GetAnswerToReviewResponse(
            answer=await self.answers.get(call.reader, call.run, request.answer)
        )

    @needs(ROLE_REVIEW)
    async def SampleAnswers(
        self, request: api.SampleAnswersRequest, call: CallContext
    ) -> api.SampleAnswersResponse:
        return api.SampleAnswersResponse(drawn=await self.answers.sample(call.author, call.corpus, request))

    @needs(ROLE_REVIEW)
    async def ReviewAnswer(
        self, request: api.ReviewAnswerRequest, call: CallContext
    ) -> api.ReviewAnswerResponse:
        await self.answers.assess(call.author, call.reader, request)
        return api.ReviewAnswerResponse()

    @needs(ROLE_REVIEW)
    async def SamplePrunes(
        self, request: api.SamplePrunesRequest, call: CallContext
    ) -> api.SamplePrunesResponse:
        return await self.reviews.sample(call.author, call.reader, call.corpus, request)

    @needs(ROLE_REVIEW, ROLE_AUDIT)
    async def ListSuspects(
        self, request: api.ListSuspectsRequest, call: CallContext
    ) -> api.ListSuspectsResponse:
        asked = request.selector
        if (
            asked.users or asked.caller or asked.labels or asked.document_id
        ) and ROLE_AUDIT not in call.roles:
            raise PermissionDenied("To select runs by user, caller, label or document needs the audit role.")
        page = Page(request, "")
        prunes, token = page.cut(
            await self.queue.page(call.reader, call.corpus, request, page.after, page.limit), place_of
        )
        waiting, strong = await self.queue.sizes(call.reader, call.corpus, request)
        await note_read(self.ledger, call, selector=request.selector if waiting else None)
        left_out = await self.queue.left_out(call.reader, call.corpus)
        return api.ListSuspectsResponse(
            prunes=prunes, next_page_token=token, waiting=waiting, strong=strong, left_out=left_out
        )

    @needs(ROLE_REVIEW, ROLE_AUDIT)
    async def GetPrune(self, request: api.GetPruneRequest, call: CallContext) -> api.GetPruneResponse:
        await note_read(self.ledger, call)
        return await self.reviews.get(call.reader, call.corpus, request)

    @needs(ROLE_REVIEW, ROLE_RECORDS, ROLE_SEARCH)
    async def RecordJudgment(
        self, request: api.RecordJudgmentRequest, call: CallContext
    ) -> api.RecordJudgmentResponse:
        if request.sample and ROLE_REVIEW not in call.roles:
            raise PermissionDenied("Only a reviewer may judge a sample.")
        await self.reviews.judge(call.author, call.corpus, call.run, request, call.reader)
        return api.RecordJudgmentResponse()

    @needs(ROLE_REVIEW, ROLE_AUDIT)
    async def GetPruneAccuracy(
        self, request: api.GetPruneAccuracyRequest, call: CallContext
    ) -> api.GetPruneAccuracyResponse:
        return await self.reviews.accuracy(call.corpus, request)

    @needs(ROLE_REVIEW, ROLE_AUDIT)
    async def GetActivity(
        self, request: api.GetActivityRequest, call: CallContext
    ) -> api.GetActivityResponse:
        await self.sealer.seal()
        return api.GetActivityResponse(
            days=await activity(self.ledger.database, call.found, request.days or 30)
        )
