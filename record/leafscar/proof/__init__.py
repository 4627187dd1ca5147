"""The public formats that prove what a log holds: RFC 6962 Merkle trees and C2SP signed notes. No I/O."""

from leafscar.errors import FailedPrecondition


class ProofError(FailedPrecondition):
    """A proof, a signature or a checkpoint is malformed, or does not show what it claims."""
