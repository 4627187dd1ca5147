"""Where the service is, and how a client proves who it is."""

import ipaddress
import os
import sys
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self, TypedDict
from urllib.parse import quote

import grpc

from leafscar.client import tokens
from leafscar.errors import InvalidArgument, Unavailable
from leafscar.home import Home

_CHANNEL_OPTIONS = {
    "grpc.max_receive_message_length": 128 << 20,
    "grpc.lb_policy_name": "round_robin",  # Over all the replicas behind a name.
    "grpc.use_local_subchannel_pool": 1,
    "grpc.initial_reconnect_backoff_ms": 100,
    "grpc.max_reconnect_backoff_ms": 1000,
    # A run can be silent for minutes. Pings distinguish that from a frozen replica.
    "grpc.keepalive_time_ms": 10_000,
    "grpc.keepalive_timeout_ms": 10_000,
    "grpc.http2.ping_timeout_ms": 10_000,
    "grpc.http2.max_pings_without_data": 0,
}


class Unreachable(Unavailable):
    """No service answered. The parent class also covers a service that answered with UNAVAILABLE."""


class Interrupted(Unavailable):
    """A proxy ended the call, for example at its idle timeout."""


class Credentials(TypedDict, total=False):
    """How a client authenticates. Each field falls back on an environment variable."""

    token: tokens.Source | None
    """LEAFSCAR_TOKEN: an API key or an OIDC token. A function is asked for the token before each request."""
    token_file: Path | str | None
    """LEAFSCAR_TOKEN_FILE: a file that holds the token. It is read again before each request."""
    tls: bool | None
    """LEAFSCAR_TLS. By default it is on, unless the address is loopback and no file below is given."""
    ca_file: Path | str | None
    """LEAFSCAR_CA_FILE: the authority that signed the service's certificate."""
    cert_file: Path | str | None
    """LEAFSCAR_CLIENT_CERT_FILE, for mutual TLS."""
    key_file: Path | str | None
    """LEAFSCAR_CLIENT_KEY_FILE: the private key of the client's certificate."""


@dataclass(frozen=True)
class Target:
    address: str
    token: tokens.Source = field(repr=False)
    tls: grpc.ChannelCredentials | None = None
    local: Home | None = None
    """The local stack's home, if the address is from there."""
    delegation: tuple[tuple[str, str], ...] = ()
    """The metadata that names a user."""

    @classmethod
    def find(cls, address: str | None, given: Credentials) -> Self:
        """Resolves the address and credentials. The local stack's token is only ever sent to the local stack."""
        if unknown := given.keys() - Credentials.__annotations__.keys():
            raise TypeError(f"A client takes no argument {min(unknown)!r}.")
        files = given.get("ca_file") or given.get("cert_file") or given.get("key_file")
        if files and given.get("tls") is False:
            raise InvalidArgument(
                "TLS is switched off, so the certificates would not be used. Switch it on, or leave them out."
            )
        address = address or os.environ.get("LEAFSCAR_ADDRESS")
        token = tokens.choose(given.get("token"), given.get("token_file"))
        if not address:
            if files or given.get("tls"):
                raise InvalidArgument(
                    "The local stack has no TLS. Give the address of the service that does."
                )
            home = Home.from_environment()
            local = home.connection()
            return cls(local.address, token or local.token, local=home)
        if address.startswith(("http://", "https://")):
            raise InvalidArgument("The service speaks gRPC. Give its address as HOST:PORT, with no scheme.")
        return cls(address, token, _tls(address, given))

    def for_user(self, user: str, groups: Iterable[str]) -> Self:
        if not user.strip():  # Else the call would be the app's own, and see all that the app may.
            raise InvalidArgument("The user's name is empty.")
        listed = ",".join(quote(group, safe="") for group in groups)
        return replace(
            self, delegation=(("leafscar-user", quote(user, safe="")), ("leafscar-user-groups", listed))
        )

    def options(self) -> list[tuple[str, Any]]:
        return [*_CHANNEL_OPTIONS.items(), ("grpc.enable_http_proxy", int(not is_loopback(self.address)))]

    def metadata(self, token: str) -> tuple[tuple[str, str], ...]:
        """Called for each RPC, so a client that outlives the local service sends nothing more to its old port."""
        if self.local and self.local.address() != self.address:
            raise Unreachable(f"The local stack does not answer at {self.address}. Run `leafscar up`.")
        entries = {"authorization": f"Bearer {token}"} if token else {}
        if "opentelemetry.trace" in sys.modules:  # Else the caller has no trace for a run to continue.
            from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

            TraceContextTextMapPropagator().inject(entries)
        return (*entries.items(), *self.delegation)


def _tls(address: str, given: Credentials) -> grpc.ChannelCredentials | None:
    authority = _read(given.get("ca_file") or os.environ.get("LEAFSCAR_CA_FILE"))
    certificate = _read(given.get("cert_file") or os.environ.get("LEAFSCAR_CLIENT_CERT_FILE"))
    key = _read(given.get("key_file") or os.environ.get("LEAFSCAR_CLIENT_KEY_FILE"))
    if (certificate is None) != (key is None):
        raise InvalidArgument("Mutual TLS needs both the client's certificate and its key.")
    wanted = given.get("tls")
    if wanted is None and (variable := os.environ.get("LEAFSCAR_TLS")):
        wanted = variable.lower() not in ("0", "false", "no", "off")
    if wanted is None:
        wanted = bool(authority or certificate) or not is_loopback(address)
    return grpc.ssl_channel_credentials(authority, key, certificate) if wanted else None


def _read(path: Path | str | None) -> bytes | None:
    if not path:
        return None
    try:
        pem = Path(path).read_bytes()
    except OSError as error:
        raise InvalidArgument(f"Cannot read {path}: {error.strerror}.") from None
    if b"-----BEGIN" not in pem:
        raise InvalidArgument(f"{path} is not in PEM form.")
    return pem


def is_loopback(address: str) -> bool:
    """Also reads gRPC's list form, `ipv4:HOST:PORT,HOST:PORT`."""
    hosts = [each.rpartition(":")[0].strip("[]") for each in address.removeprefix("ipv4:").split(",")]
    try:
        return all(host == "localhost" or ipaddress.ip_address(host).is_loopback for host in hosts)
    except ValueError:
        return False
