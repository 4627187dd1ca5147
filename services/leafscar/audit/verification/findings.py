"""What a verification finds."""

from leafscar.record.format import Broken
from leafscar.v1.audit_pb2 import Problem, VerifyLedgerResponse

Finding = Problem | VerifyLedgerResponse
"""A problem, which fails the verification, or a warning, a recovery or progress, which does not."""


def as_problem(broken: Broken) -> Problem:
    return Problem(stream=broken.stream, seq=broken.seq, message=broken.problem)


def warning(message: str, stream: str = "", seq: int = 0) -> VerifyLedgerResponse:
    return VerifyLedgerResponse(warning=Problem(stream=stream, seq=seq, message=message))


def located(problem: Problem) -> str:
    place = problem.stream + (f" seq {problem.seq}" if problem.seq else "")
    return f"{place}: {problem.message}" if place else problem.message
