"""The `intake` command."""

import os
from pathlib import Path
from typing import Annotated, cast

import typer

from leafscar.cli.common import Destination
from leafscar.distribution import extra
from leafscar.errors import InvalidArgument


def intake(
    ctx: typer.Context,
    listen: Annotated[str, typer.Option(metavar="HOST:PORT", help="Where to listen.")] = "127.0.0.1:8081",
    tls_cert_file: Annotated[
        Path | None, typer.Option(exists=True, dir_okay=False, help="The intake's own certificate, in PEM.")
    ] = None,
    tls_key_file: Annotated[
        Path | None, typer.Option(exists=True, dir_okay=False, help="That certificate's private key.")
    ] = None,
    tls_by_proxy: Annotated[
        bool, typer.Option("--tls-by-proxy", help="A proxy provides TLS, so any address may be plain HTTP.")
    ] = False,
    at_once: Annotated[
        int, typer.Option(min=1, max=256, help="How many files to take at once. One token gets half.")
    ] = 4,
) -> None:
    """Take files over HTTP, as PUT /corpora/CORPUS/documents/ID, and ingest each with its caller's token."""
    from leafscar.client.target import Credentials, is_loopback

    with extra("intake"):
        from leafscar.intake import Intake, serve

    host, _, port = listen.rpartition(":")
    if not (host and port.isdecimal() and int(port) < 1 << 16):
        raise InvalidArgument(f"--listen takes HOST:PORT, not {listen[:100]!r}.")
    if bool(tls_cert_file) != bool(tls_key_file):
        raise InvalidArgument("TLS needs both --tls-cert-file and --tls-key-file.")
    if not (tls_cert_file or tls_by_proxy or is_loopback(listen)):
        raise InvalidArgument(
            f"Tokens and files would reach {listen} unencrypted. Give --tls-cert-file and --tls-key-file, or "
            "--tls-by-proxy."
        )
    to = ctx.ensure_object(Destination)
    taking = Intake(
        to.address or os.environ.get("LEAFSCAR_ADDRESS"), cast(Credentials, to.credentials), at_once
    )
    serve(taking, host.strip("[]"), int(port), tls_cert_file, tls_key_file)
