"""Every `LEAFSCAR_*` variable that the service reads. They are checked once, at start."""

import ipaddress
import json
import re
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, JsonValue, SecretStr, ValidationError, field_validator, model_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict
from yarl import URL

from leafscar.errors import InvalidArgument

_ADDRESS = r"^(\[[0-9a-fA-F:]+\]|[\w.-]+):\d{1,5}$"
_URL = r"^https?://"
_SCOPES = r"^[ !#-\[\]-~]*$"  # RFC 6749: printable ASCII, but no quotation mark and no backslash.
_CANDIDATE_GROUPS = (
    ("model_url", "model_name", "model_api_key"),
    ("chat_url", "chat_model", "chat_api_key", "chat_provider", "chat_fields"),
    ("wording_file",),
    ("embedder", "embedder_url", "embedder_api_key", "embedder_api", "query_prefix", "passage_prefix"),
    ("reranker", "reranker_url", "reranker_api_key", "reranker_api"),
)
"""A candidate that sets any of a group inherits none of it, so no API key goes to a server that it is not for."""


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="LEAFSCAR_",
        env_ignore_empty=True,
        env_nested_delimiter="_",
        env_nested_max_split=1,
        use_attribute_docstrings=True,
        hide_input_in_errors=True,
        frozen=True,
    )

    database_url: SecretStr
    """The libpq URL of Postgres, for a role in `leafscar_serve`. Set TLS in the URL's parameters."""
    erasure_database_url: SecretStr | None = None
    """The same database, for a role in `leafscar_erase`. Without it, erasure uses `LEAFSCAR_DATABASE_URL`."""
    database_connections: int = Field(16, ge=2)
    """The most connections in a replica's pool."""
    database_keeps_sessions: bool = False
    """Set this if Postgres is behind a pooler in session mode. Statements are then prepared, which is faster."""
    opensearch_url: SecretStr
    """The URL of OpenSearch, including any user and password."""
    opensearch_ca_file: Path | None = None
    """The CA certificate that signed OpenSearch's certificate, if the system does not trust that CA."""
    opensearch_aws_region: str | None = Field(None, pattern=r"^[a-z0-9-]{1,40}$")
    """For Amazon OpenSearch under IAM: signs each request for this region, with the usual `AWS_*` credentials."""
    opensearch_replicas: str | None = Field(None, pattern=r"^\d{1,2}(-(\d{1,2}|all))?$")
    """A new index's replicas: a number, or a range such as `0-2`. By default `0-1`, or a copy in each enforced zone."""
    opensearch_shards: int = Field(1, ge=1, le=64)
    """The primary shards of a new corpus's index, up to 64. `corpus reindex` gives an existing corpus this many."""
    opensearch_timeout_seconds: float = Field(10, gt=0)
    """The timeout of one OpenSearch query."""
    key_file: Path
    """The ledger's key file, from `leafscar keys create`. Every replica needs the same file."""
    key_grace_seconds: float = Field(30, ge=0)
    """How long another replica's key may be missing from the key file before events under that key count as forged."""
    checkpoint_dir: Path | None = None
    """A folder for checkpoints, erasures and rules. All replicas share it. Keep it from the database's owner."""
    checkpoint_seconds: float = Field(5, gt=0)
    """How often a checkpoint is signed for new events."""

    archive_url: str | None = Field(
        None, pattern=r"^(s3://[\w.-]{3,63}(/[\w.=-]+)*/?|[^:]+)$", max_length=1000
    )
    """The [archive](archive.md): a folder that all replicas share, or `s3://BUCKET/PREFIX`."""
    archive_days: int | None = Field(None, gt=0, le=36_500)
    """Runs move to the archive this many days after they end. Without it, nothing moves by itself."""
    archive_lock_days: int | None = Field(None, gt=0, le=36_500)
    """Days to lock the archive's records in its bucket, in compliance mode. Its text is never locked."""
    purge_seconds: float = Field(900, ge=0, le=30 * 86_400)
    """How long after an erasure the [purge](archive.md#the-purge) of its remains begins."""

    checkpoint_url: str | None = Field(None, pattern=r"^s3://[\w.-]{3,63}(/[\w.=-]+)*/?$", max_length=500)
    """A bucket with Object Lock, as `s3://BUCKET/PREFIX`, instead of or in addition to the checkpoint folder."""
    s3_endpoint_url: str | None = Field(None, pattern=_URL)
    """The buckets' S3 endpoint, if not Amazon's. Credentials, region and CA come from the usual `AWS_*` variables."""
    checkpoint_lock_days: int | None = Field(None, gt=0, le=36_500)
    """Days to lock each object in the bucket, in compliance mode. Without it, the bucket's default applies."""
    stamp_url: SecretStr | None = None
    """An RFC 3161 time-stamping authority, with any user and password in the URL."""
    stamp_root_file: Path | None = None
    """The root certificate of the time-stamping authority, in PEM."""
    stamp_seconds: float = Field(600, gt=0, le=86_400)
    """How often the newest checkpoint is time-stamped."""
    verify_seconds: float = Field(30, ge=0, le=3600)
    """How often one replica verifies the new events and a batch of old ones. 0 turns background verification off."""
    verify_old_per_second: int = Field(100, gt=0, le=100_000)
    """How many old events the background verification re-checks per second of its interval."""
    verify_whole_hours: float = Field(24, ge=0, le=8784)
    """How often the background verification checks the whole ledger and the read tables. 0 for never."""
    verify_processes: int | None = Field(None, gt=0, le=16)
    """How many processes `audit verify` may start. By default one for each core, up to 16."""

    listen: str = Field("127.0.0.1:50051", pattern=_ADDRESS)
    """The gRPC address."""
    http_listen: str | None = Field(None, pattern=_ADDRESS)
    """The address for JSON, MCP and the console, with the same TLS as gRPC. Without it, none of them is served."""
    http_url: str | None = Field(None, pattern=r"^https?://[^/?#@\s]+/?$")
    """The public URL of the HTTP port, such as `https://leafscar.example.com`, with no path."""
    intake_url: str | None = Field(None, pattern=r"^https?://[^/?#@\s]+/?$")
    """Where the service reaches `leafscar intake`. With it, the console can add files."""
    intake_ca_file: Path | None = None
    """The authority that signed the intake's certificate, if the system does not trust it."""
    tls_cert_file: Path | None = None
    """The server's certificate chain, in PEM."""
    tls_key_file: Path | None = None
    """The private key of the server's certificate."""
    tls_client_ca_file: Path | None = None
    """Turns on mutual TLS: every client needs a certificate from this authority."""
    tls_by_proxy: bool = False
    """Allows a non-loopback address without TLS, because a proxy in front provides it."""
    admin_token: SecretStr | None = Field(None, min_length=16)
    """A bearer token with every role, for making the first grants."""
    oidc_issuer: str | None = Field(None, pattern=_URL, max_length=500)
    """The OpenID Connect issuer whose bearer tokens are accepted, exactly as in their `iss` claim."""
    oidc_audience: str | None = Field(None, pattern=r"^\s*[^,\s]", max_length=4000)
    """The comma-separated audiences, one of which a bearer token must name. `HTTP_URL/mcp` is always one of them."""
    oidc_name_claim: str = Field("auto", max_length=255)
    """The OIDC claim that names a person. `auto` is `oid` for Entra, `uid` in Okta's access tokens, and else `sub`."""
    oidc_groups_claim: str = Field("groups", max_length=255)
    """The OIDC claim that lists the caller's groups."""
    oidc_accept_id_tokens: bool = False
    """Accepts ID tokens as bearer tokens, for an issuer such as Google whose access tokens are not JWTs."""
    oidc_client_id: str | None = None
    """The console's OIDC client id, for signing in. Its redirect URI is `HTTP_URL/sign-in/done`."""
    oidc_client_secret: SecretStr | None = None
    """The console's OIDC client secret, unless it is a public client."""
    oidc_scopes: str = Field("openid", pattern=_SCOPES, max_length=2000)
    """The space-separated OIDC scopes that put the name and groups claims in the ID token."""
    oidc_mcp_scopes: str | None = Field(None, pattern=_SCOPES, max_length=2000)
    """The scopes that MCP clients are to request. By default the console's, with `HTTP_URL/mcp/.default` for Entra."""
    refusal_interval_seconds: float = Field(10, gt=0)
    """A replica records refused requests in at most one event for each such interval."""

    model_url: str | None = Field(None, pattern=_URL)
    """The vLLM server of Context-1. Setting it makes `context-1` the default policy."""
    model_name: str | None = None
    """The name under which vLLM serves Context-1. By default, the name that the server lists for it."""
    model_api_key: SecretStr | None = None
    """The API key of the Context-1 server."""
    chat_url: str | None = Field(None, pattern=_URL)
    """An OpenAI-compatible endpoint, for the `chat` policy."""
    chat_model: str | None = None
    """The model to request from the chat endpoint."""
    chat_api_key: SecretStr | None = None
    """The API key of the chat endpoint."""
    chat_provider: Literal["openai", "azure", "anthropic", "gemini", "ollama", "other"] | None = None
    """The provider whose dialect chat requests use. By default it is inferred from the URL, or else the model name."""
    chat_fields: Annotated[dict[str, JsonValue] | None, NoDecode] = None
    """JSON fields to add to each chat request, such as `{"reasoning_effort": "low"}`. A null removes a field."""
    model_timeout_seconds: float = Field(180, gt=0)
    """The timeout of one request to the Context-1 server or the chat endpoint."""
    wording_file: Path | None = None
    """A JSON file that replaces the prompt and the tool descriptions."""

    embedder: str = "Xenova/all-MiniLM-L6-v2"
    """An ONNX model's Hugging Face name or folder or, with `LEAFSCAR_EMBEDDER_URL`, the served model's name."""
    embedder_url: str | None = Field(None, pattern=_URL)
    """An OpenAI-compatible embeddings endpoint."""
    embedder_api_key: SecretStr | None = None
    """The API key of the embeddings endpoint."""
    embedder_api: Literal["auto", "openai", "tei", "ollama"] = "auto"
    """The API of the embeddings endpoint. By default, it is detected by asking the server."""
    previous_embedder: str = "Xenova/all-MiniLM-L6-v2"
    """The local model that serves a corpus until a reindex, if the corpus did not record where its model came from."""
    previous_embedder_url: str | None = Field(None, pattern=_URL)
    """The endpoint of a corpus's earlier embedder, if not `LEAFSCAR_EMBEDDER_URL`. No API key is sent there."""
    chunk_tokens: int = Field(200, ge=50, le=2048)
    """The most tokens in a chunk of prose, for a new corpus that names no size."""
    query_prefix: str = ""
    """Text to put before each query that is embedded, for models that expect a prefix."""
    passage_prefix: str = ""
    """Text to put before each passage that is embedded."""
    reranker: str | None = None
    """An ONNX cross-encoder's name or folder or, with `LEAFSCAR_RERANKER_URL`, the served model's name."""
    reranker_url: str | None = Field(None, pattern=_URL)
    """A server with Cohere's rerank API, as vLLM and llama.cpp have, or with TEI's."""
    reranker_api_key: SecretStr | None = None
    """The API key of the rerank server."""
    reranker_api: Literal["auto", "cohere", "tei"] = "auto"
    """The API of the rerank server. By default, it is detected by asking the server."""
    candidate: dict[str, SecretStr] | None = None
    """As `LEAFSCAR_CANDIDATE_CHAT_MODEL` and the like: [the set-up that a backtest tries](changes.md#the-candidate)."""

    budget_soft: int = Field(16_384, gt=0)
    """Tokens above which the policy is told to prune or conclude."""
    budget_reject: int = Field(24_326, gt=0)
    """Tokens above which every tool but `prune_chunks` is rejected."""
    budget_window: int = Field(32_268, gt=0)
    """The most tokens of a prompt and its completion together."""
    max_turns: int = Field(32, gt=0, le=9999)
    """Turns after which a run is cut short."""
    max_seconds: int = Field(900, gt=0)
    """Seconds after which a run is cut short, time in the queue included."""
    max_tokens: int = Field(0, ge=0, lt=2**31)
    """The most tokens that a model may read and write for one request. 0 for no cap."""
    temperature: float = Field(1.0, ge=0)
    """The sampling temperature."""
    top_p: float = Field(0.9, gt=0, le=1)
    """The probability mass for nucleus sampling."""
    grep_seconds: float = Field(5, gt=0)
    """Seconds after which a grep returns its partial results, marked as partial."""

    max_runs: int = Field(256, gt=0)
    """The most runs that one replica executes at once. More wait in the queue."""
    processes: int = Field(1, gt=0, le=64)
    """How many replicas `serve` runs on the same ports, to use more cores. Each takes the next port for its metrics."""
    max_queued: int = Field(1000, ge=0)
    """The most runs in the queue, over all replicas. More get RESOURCE_EXHAUSTED."""
    max_runs_per_caller: int = Field(256, gt=0)
    """The most open runs of one caller, over all replicas."""
    lease_seconds: float = Field(10, gt=0)
    """How long after a replica's last heartbeat another replica takes over its runs."""
    max_takeovers: int = Field(3, ge=0)
    """Takeovers in a row, with no progress, after which a run fails."""
    model_attempts: int = Field(5, gt=0)
    """Attempts at one turn's request to the model."""
    tool_attempts: int = Field(8, gt=0)
    """Attempts at one turn's tool calls."""
    retry_seconds: float = Field(0.4, ge=0)
    """The first pause between attempts at a model request or tool call. It doubles, up to 16 times this."""

    metrics_listen: str | None = Field(None, pattern=_ADDRESS)
    """The address of the Prometheus endpoint."""
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    """The lowest level that is logged."""
    capture_text: bool = False
    """Puts queries and tool arguments in spans, and error messages in logs. Erasure does not reach spans or logs."""

    @classmethod
    def from_environment(cls) -> Self:
        try:
            return cls()  # type: ignore[call-arg]
        except ValidationError as invalid:
            raise InvalidArgument(f"The settings cannot be used. {_causes(invalid)}.") from None

    def of_candidate(self) -> "Settings":
        """These settings, with the candidate's groups in place of their own."""
        given = {name: secret.get_secret_value() for name, secret in (self.candidate or {}).items()}
        replaced = {name for group in _CANDIDATE_GROUPS if given.keys() & group for name in group}
        for name in given.keys() - replaced:
            raise InvalidArgument(
                f"There is no LEAFSCAR_CANDIDATE_{name.upper()}. A candidate has a model, a chat model, a wording "
                "file, an embedder or a reranker."
            )
        for first, *_ in _CANDIDATE_GROUPS:
            if first in replaced and first not in given:
                raise InvalidArgument(f"The candidate needs LEAFSCAR_CANDIDATE_{first.upper()} too.")
        if given.get("reranker") == "none":
            del given["reranker"]
        defaults = {name: Settings.model_fields[name].default for name in replaced}
        try:
            return Settings(**{**dict(self), **defaults, **given})
        except ValidationError as invalid:
            causes = _causes(invalid).replace("LEAFSCAR_", "LEAFSCAR_CANDIDATE_")
            raise InvalidArgument(f"The candidate cannot be used. {causes}.") from None

    @field_validator("chat_fields", mode="before")
    @classmethod
    def _check_fields(cls, given: object) -> object:
        fields = json.loads(given) if isinstance(given, str) else given
        if isinstance(fields, dict) and (
            ours := fields.keys() & {"model", "messages", "tools", "stream", "n"}
        ):
            raise ValueError(f"`{min(ours)}` is set by the service, and cannot be overridden")
        if len(json.dumps(fields, allow_nan=False)) > 4000:
            raise ValueError("it may have at most 4,000 characters")
        return fields

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        needed = {
            "tls_cert_file": "tls_key_file",
            "tls_key_file": "tls_cert_file",
            "tls_client_ca_file": "tls_cert_file",
            "oidc_issuer": "oidc_audience",
            "oidc_client_id": "oidc_issuer",
            "oidc_client_secret": "oidc_client_id",
            "chat_url": "chat_model",
            "reranker_url": "reranker",
            "archive_days": "archive_url",
            "checkpoint_lock_days": "checkpoint_url",
            "stamp_url": "stamp_root_file",
            "stamp_root_file": "stamp_url",
        }
        for given, other in needed.items():
            if getattr(self, given) and not getattr(self, other):
                raise ValueError(f"LEAFSCAR_{given.upper()} needs LEAFSCAR_{other.upper()}")
        if self.archive_lock_days and not (self.archive_url or "").startswith("s3://"):
            raise ValueError("LEAFSCAR_ARCHIVE_LOCK_DAYS needs a bucket as LEAFSCAR_ARCHIVE_URL")
        if self.s3_endpoint_url and not (self.checkpoint_url or (self.archive_url or "").startswith("s3://")):
            raise ValueError(
                "LEAFSCAR_S3_ENDPOINT_URL needs LEAFSCAR_CHECKPOINT_URL, or a bucket as the archive"
            )
        if not (self.checkpoint_dir or self.checkpoint_url):
            raise ValueError("LEAFSCAR_CHECKPOINT_DIR or LEAFSCAR_CHECKPOINT_URL is required")
        if self.stamp_url and not re.match(_URL + "[^/]", reveal(self.stamp_url)):
            raise ValueError("LEAFSCAR_STAMP_URL must start with http:// or https://")
        _check_url("stamp", reveal(self.stamp_url), None)
        for role in ("model", "chat", "embedder", "reranker"):
            _check_url(role, getattr(self, f"{role}_url"), getattr(self, f"{role}_api_key"))
        if not self.budget_soft <= self.budget_reject <= self.budget_window:
            raise ValueError("LEAFSCAR_BUDGET_SOFT, _REJECT and _WINDOW must rise in that order")
        for name, address in (("LISTEN", self.listen), ("HTTP_LISTEN", self.http_listen)):
            if address and not (_is_loopback(address) or self.tls_cert_file or self.tls_by_proxy):
                raise ValueError(
                    f"LEAFSCAR_{name} is not a loopback address, so it needs TLS. Set LEAFSCAR_TLS_CERT_FILE and "
                    "LEAFSCAR_TLS_KEY_FILE or, if a proxy provides TLS, LEAFSCAR_TLS_BY_PROXY=true"
                )
        _check_url("intake", self.intake_url, None)
        intake = URL(self.intake_url or "")
        if intake.scheme == "http" and not (self.tls_by_proxy or _is_loopback(f"{intake.host}:")):
            raise ValueError("LEAFSCAR_INTAKE_URL would carry sessions and files unencrypted. Use https://")
        if self.oidc_client_id and self.http_listen and not (self.http_url or _is_loopback(self.http_listen)):
            raise ValueError(
                "LEAFSCAR_OIDC_CLIENT_ID needs LEAFSCAR_HTTP_URL, to which the issuer sends people back"
            )
        return self


def _causes(invalid: ValidationError) -> str:
    return "; ".join(
        f"LEAFSCAR_{str(error['loc'][0]).upper()}: {error['msg']}"
        if error["loc"]
        else error["msg"].removeprefix("Value error, ")
        for error in invalid.errors()
    )


def reveal(secret: SecretStr | None) -> str:
    """Strips the secret, because one that came from a file often ends in a newline."""
    return secret.get_secret_value().strip() if secret else ""


def _check_url(role: str, url: str | None, api_key: SecretStr | None) -> None:
    try:
        has_login = URL(url or "").user
    except ValueError:
        raise ValueError(f"LEAFSCAR_{role.upper()}_URL is not a URL: check its host and port") from None
    if has_login and api_key:
        raise ValueError(f"LEAFSCAR_{role.upper()}_URL has a login, so it cannot go with an API key")


def _is_loopback(address: str) -> bool:
    host = address.rpartition(":")[0].strip("[]")
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
