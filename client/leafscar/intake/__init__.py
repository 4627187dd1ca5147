"""An ordinary client that listens, so that any app can send a file. It has no token of its own.

curl -T lease.pdf -H "authorization: Bearer $TOKEN" "$INTAKE/corpora/contracts/documents/lease.pdf"
"""

from leafscar.intake.server import Intake, serve

__all__ = ["Intake", "serve"]
