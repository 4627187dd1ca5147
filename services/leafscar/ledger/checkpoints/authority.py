"""The client of an RFC 3161 time-stamping authority. It is sent a hash, and nothing else."""

from dataclasses import dataclass
from datetime import datetime

import aiohttp
from rfc3161_client import TimestampRequestBuilder
from yarl import URL

from leafscar.errors import FailedPrecondition, Unavailable
from leafscar.operations.outbound import proxy_for, read_reply
from leafscar.proof import ProofError
from leafscar.proof.stamps import Roots, check_stamp

_SECONDS = 10
_MOST_BYTES = 100_000  # A reply has a signature and a few certificates.


@dataclass(frozen=True)
class Authority:
    url: URL
    roots: Roots

    def __str__(self) -> str:
        return f"The time-stamping authority at {self.url.with_user(None).with_query(None)}"

    async def stamp(self, message: bytes) -> tuple[bytes, datetime]:
        """Returns the authority's verified reply, and its time."""
        request = TimestampRequestBuilder().data(message).build()
        try:
            async with (
                aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=_SECONDS)) as session,
                session.post(
                    self.url,
                    data=request.as_bytes(),
                    headers={"Content-Type": "application/timestamp-query"},
                    allow_redirects=False,
                    proxy=proxy_for(self.url),
                ) as response,
            ):
                if response.status != 200:
                    raise Unavailable(
                        f"{self} answered with HTTP {response.status}. Check LEAFSCAR_STAMP_URL."
                    )
                reply = await read_reply(response, str(self))
        except (aiohttp.ClientError, TimeoutError) as error:
            raise Unavailable(
                f"{self} does not answer ({type(error).__name__}). Check LEAFSCAR_STAMP_URL."
            ) from None
        try:
            if len(reply) > _MOST_BYTES:
                raise ProofError(f"It has over {_MOST_BYTES:,} bytes.")
            return reply, check_stamp(reply, message, self.roots, request.nonce)
        except ProofError as error:
            raise FailedPrecondition(
                f"{self} gave a reply that cannot be used. {error} Check LEAFSCAR_STAMP_URL and "
                "LEAFSCAR_STAMP_ROOT_FILE."
            ) from None
