"""Throwaway sources of identity: an OpenID Connect issuer on loopback, and a certificate authority."""

import ipaddress
import json
import threading
import time
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple

import jwt
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID
from yarl import URL

ENTRA_PATH = "/aaaabbbb-0000-cccc-1111-dddd2222eeee/v2.0"


class Issuer:
    """`with Issuer() as issuer:` serves discovery and keys at `issuer.url`, from a thread.

    Its code flow asks for no password, and gives an ID token with the claims that `signs_in` makes of the scopes.
    """

    audience = "leafscar"

    def __init__(self, path=""):
        self.key_fetches, self.metadata, self.signs_in = 0, {}, lambda scopes: {}
        self.down = False
        self._generation = 0
        self.rotate("RS256")
        issuer = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                if (url := URL(self.path)).name != "authorize":
                    return self.reply(issuer._document(url.name))
                self.send_response(302)
                self.send_header("Location", issuer._authorize(url.query))
                self.end_headers()

            def do_POST(self):
                self.rfile.read(int(self.headers["Content-Length"]))
                self.reply({"token_type": "Bearer", "access_token": "opaque", "id_token": issuer._id_token})

            def reply(self, document):
                self.send_response(503 if issuer.down else 200)
                self.end_headers()
                self.wfile.write(json.dumps(document).encode())

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}{path}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def rotate(self, algorithm="ES256"):
        """Replaces the signing key, and withdraws the old one."""
        self._generation += 1
        self.key_id, self._algorithm = f"key-{self._generation}", algorithm
        elliptic = algorithm == "ES256"
        self._key = (
            ec.generate_private_key(ec.SECP256R1()) if elliptic else rsa.generate_private_key(65537, 2048)
        )

    def token(self, name="caller", groups=(), *, key_id=None, **claims):
        """A good token, unless `claims` spoil it. A claim that is None is left out."""
        headers = {"kid": key_id or self.key_id}
        return jwt.encode(self._claims(name, groups, claims), self._key, self._algorithm, headers)

    def expired(self, name="caller"):
        return self.token(name, exp=int(time.time()) - 3600)

    def wrong_audience(self, name="caller"):
        return self.token(name, aud="another-service")

    def unsigned(self, name="caller"):
        return jwt.encode(self._claims(name, (), {}), None, "none", {"kid": self.key_id})

    def symmetric(self, name="caller"):
        return jwt.encode(self._claims(name, (), {}), bytes(range(32)), "HS256", {"kid": self.key_id})

    def _claims(self, name, groups, changes):
        claims = {"iss": self.url, "aud": self.audience, "exp": int(time.time()) + 3600}
        claims |= {"sub": name, "groups": groups} | changes
        return {key: value for key, value in claims.items() if value is not None}

    def _authorize(self, query):
        claims = {"aud": query["client_id"], "nonce": query["nonce"], "iat": int(time.time())}
        self._id_token = self.token(**self.signs_in(query["scope"].split()) | claims)
        return str(URL(query["redirect_uri"]).with_query(code="code", state=query["state"]))

    def _document(self, name):
        if name != "keys":
            paths = {"jwks_uri": "keys", "authorization_endpoint": "authorize", "token_endpoint": "token"}
            metadata = {key: f"{self.url}/{path}" for key, path in paths.items()} | {"issuer": self.url}
            return {key: value for key, value in (metadata | self.metadata).items() if value}
        self.key_fetches += 1
        key = jwt.get_algorithm_by_name(self._algorithm).to_jwk(self._key.public_key(), as_dict=True)
        return {"keys": [key | {"kid": self.key_id, "use": "sig"}]}


class KeyPair(NamedTuple):
    """Two PEM files."""

    certificate: Path
    key: Path


class Authority:
    """A certificate authority whose files go in `folder`. Its own is `certificate`."""

    def __init__(self, folder, name="Test authority"):
        self._folder = Path(folder)
        self._folder.mkdir(parents=True, exist_ok=True)
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._subject = _subject(name, ())
        signs = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
        extensions = [x509.BasicConstraints(ca=True, path_length=0), signs]
        self.certificate = self._issue("authority", self._subject, self._key, extensions).certificate

    def server(self, host="localhost"):
        """Valid for `host`; for `localhost`, also for its address."""
        names = [x509.DNSName(host)]
        names += [x509.IPAddress(ipaddress.ip_address("127.0.0.1"))] if host == "localhost" else []
        usage = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH])
        return self._issue(
            f"server-{host}", _subject(host, ()), None, [x509.SubjectAlternativeName(names), usage]
        )

    def client(self, name, groups=(), *, days=1):
        """`name` is the common name and each group an organisation. Negative `days` make it expired."""
        usage = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CLIENT_AUTH])
        return self._issue(f"client-{name}", _subject(name, groups), None, [usage], days)

    def _issue(self, stem, subject, key, extensions, days=1):
        key = key or ec.generate_private_key(ec.SECP256R1())
        now = datetime.now(UTC)
        builder = x509.CertificateBuilder(
            self._subject,
            subject,
            key.public_key(),
            x509.random_serial_number(),
            now - timedelta(days=30),
            now + timedelta(days=days),
        )
        key_ids = [
            x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()),
        ]
        for extension in extensions + key_ids:
            builder = builder.add_extension(extension, critical=isinstance(extension, x509.BasicConstraints))
        pair, pem = (
            KeyPair(self._folder / f"{stem}.crt", self._folder / f"{stem}.key"),
            serialization.Encoding.PEM,
        )
        pair.certificate.write_bytes(builder.sign(self._key, hashes.SHA256()).public_bytes(pem))
        pair.key.write_bytes(
            key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        )
        return pair


def _subject(name, groups):
    organisations = [x509.NameAttribute(NameOID.ORGANIZATION_NAME, group) for group in groups]
    return x509.Name([*organisations, x509.NameAttribute(NameOID.COMMON_NAME, name)])
