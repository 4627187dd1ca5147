"""Backtests, their reports and their approval."""

from starlette.responses import Response

from leafscar.doors.console.site import go_to
from leafscar.doors.console.visit import Visit
from leafscar.report import backtest as words
from leafscar.report.templates import template
from leafscar.v1 import backtest_pb2 as api


async def listing(visit: Visit) -> Response:
    request = api.ListBacktestsRequest(corpus=visit.corpus("audit"), page_token=visit.form.text("page"))
    found = await visit.backtests.ListBacktests(request) if request.corpus else None
    return await visit.show(
        "backtests.html",
        corpus=request.corpus,
        listing=found,
        tried=words.what_was_tried,
        verdict=words.verdict,
    )


async def one(visit: Visit) -> Response:
    return await visit.show("backtest_report.html", **words.context_of(await _report(visit)))


async def page(visit: Visit) -> Response:
    report = await _report(visit)
    headers = {"Content-Disposition": f'attachment; filename="backtest-{report.backtest.id}.html"'}
    html = template("backtest_page.html").render(words.context_of(report))
    return Response(html, headers=headers, media_type="application/octet-stream")


async def approve(visit: Visit) -> Response:
    form = visit.form
    with form:
        request = api.ApproveBacktestRequest(
            corpus=visit.corpus("oversight"), backtest=form.text("backtest"), reason=form.text("reason")
        )
        request.request_id = visit.request_id_for(request)
        await visit.backtests.ApproveBacktest(request)
        return go_to("/review/backtests/view", corpus=request.corpus, backtest=request.backtest)
    return await one(visit)


async def _report(visit: Visit) -> api.GetBacktestResponse:
    request = api.GetBacktestRequest(corpus=visit.corpus("audit"), backtest=visit.form.text("backtest"))
    return await visit.backtests.GetBacktest(request)
