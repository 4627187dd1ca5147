"""Builds the clients of models and servers from the settings. The service and `doctor` share these."""

import json
import ssl
from pathlib import Path
from typing import Any

from opensearchpy import AsyncHttpConnection, AsyncOpenSearch, AWSV4SignerAsyncAuth

from leafscar.corpus.vectors import Embedder, is_local, parts_of
from leafscar.errors import InvalidArgument
from leafscar.governance.access.claims import ClaimRules
from leafscar.governance.access.oidc import Oidc
from leafscar.governance.access.renaming import Renaming
from leafscar.governance.access.signing_keys import SigningKeys
from leafscar.harness import wording
from leafscar.ledger import Ledger
from leafscar.operations.settings import Settings, reveal
from leafscar.search.models.embedders import OnnxEmbedder
from leafscar.search.models.http_embedder import HttpEmbedder
from leafscar.search.models.rerankers import HttpReranker, OnnxReranker, Reranker
from leafscar.search.policies.chat import ChatPolicy
from leafscar.search.policies.context1 import CONTEXT_1, Context1
from leafscar.search.policies.endpoint import PolicyServer
from leafscar.search.policies.providers import provider_of
from leafscar.v1.run_facts_pb2 import Wording

_PROVIDER_NAMES = {"azure": "azure.ai.openai", "gemini": "gcp.gemini"}


def opensearch(settings: Settings) -> AsyncOpenSearch:
    """The client makes one attempt: retries belong to the run, which records them."""
    options: dict[str, Any] = {
        "timeout": settings.opensearch_timeout_seconds,
        "max_retries": 0,
        "maxsize": 32,
    }
    url = reveal(settings.opensearch_url)
    if settings.opensearch_ca_file:
        if url.lower().startswith("https:"):
            _check_authority(settings.opensearch_ca_file)
        options["ca_certs"] = str(settings.opensearch_ca_file)
    if settings.opensearch_aws_region:
        options |= {
            "connection_class": AsyncHttpConnection,
            "http_auth": _signer(settings.opensearch_aws_region),
        }
    try:
        return AsyncOpenSearch([url], **options)
    except ValueError:  # Its message may quote the password.
        raise InvalidArgument(
            "OpenSearch's URL cannot be read. Check LEAFSCAR_OPENSEARCH_URL, and percent-encode its password."
        ) from None


def _signer(region: str) -> AWSV4SignerAsyncAuth:
    from leafscar.operations.aws import credentials  # boto3 is slow to load.

    return AWSV4SignerAsyncAuth(credentials(), region, "es")


def _check_authority(path: Path) -> None:
    """Checks the CA file now, because the client would not read it until its first request."""
    try:
        if not path.is_dir():
            ssl.create_default_context(cafile=path)
    except OSError:
        raise InvalidArgument(
            f"No certificate can be read from {path}. Set LEAFSCAR_OPENSEARCH_CA_FILE to a PEM file."
        ) from None


def claim_rules(settings: Settings) -> ClaimRules:
    """MCP clients ask for a token whose audience is the URL that the MCP endpoint advertises."""
    assert settings.oidc_issuer and settings.oidc_audience
    audiences = [each.strip() for each in settings.oidc_audience.split(",") if each.strip()]
    if settings.http_url:
        audiences.append(f"{settings.http_url.rstrip('/')}/mcp")
    return ClaimRules(
        settings.oidc_issuer,
        list(dict.fromkeys(audiences)),
        settings.oidc_name_claim,
        settings.oidc_groups_claim,
        settings.oidc_accept_id_tokens,
    )


def oidc(settings: Settings, ledger: Ledger) -> Oidc:
    rules, was_chosen = claim_rules(settings), "oidc_name_claim" in settings.model_fields_set
    return Oidc(rules, SigningKeys(rules.issuer), None if was_chosen else Renaming(ledger).check)


def embedder(settings: Settings) -> Embedder:
    """Blocks while a local model downloads and loads, as `reranker` does."""
    prefixes = settings.query_prefix, settings.passage_prefix
    if settings.embedder_url:
        return HttpEmbedder(
            settings.embedder_url,
            settings.embedder,
            reveal(settings.embedder_api_key),
            *prefixes,
            api=settings.embedder_api,
        )
    return OnnxEmbedder(settings.embedder, *prefixes)


def embedder_source(settings: Settings) -> str:
    return "" if settings.embedder_url else settings.embedder


def earlier_embedder(settings: Settings, name: str, source: str) -> Embedder | None:
    """The embedder that a corpus recorded, if it is available. The caller checks that it has that name."""
    model, prefixes = parts_of(name)
    if not is_local(name):
        if settings.previous_embedder_url:
            return HttpEmbedder(settings.previous_embedder_url, model, None, *prefixes, api="auto")
        url, key = settings.embedder_url, reveal(settings.embedder_api_key)
        return HttpEmbedder(url, model, key, *prefixes, api=settings.embedder_api) if url else None
    guessed = not source and "previous_embedder" not in settings.model_fields_set
    if guessed and not settings.previous_embedder.endswith(model.partition("@")[0]):
        return None  # It is another model, so there is no call to download this one.
    return OnnxEmbedder(source or settings.previous_embedder, *prefixes)


def reranker(settings: Settings) -> Reranker | None:
    if settings.reranker and settings.reranker_url:
        return HttpReranker(
            settings.reranker_url,
            settings.reranker,
            reveal(settings.reranker_api_key),
            api=settings.reranker_api,
        )
    return OnnxReranker(settings.reranker) if settings.reranker else None


def endpoints(settings: Settings) -> dict[str, PolicyServer]:
    """The model servers, by the name of the policy that uses each."""
    found, timeout = {}, settings.model_timeout_seconds
    if settings.model_url:
        name, key = settings.model_name or CONTEXT_1, reveal(settings.model_api_key)
        found["context-1"] = PolicyServer(
            settings.model_url, name, key, timeout, look_up=not settings.model_name
        )
    if settings.chat_url and settings.chat_model:
        provider = settings.chat_provider or provider_of(settings.chat_url, settings.chat_model)
        found["chat"] = PolicyServer(
            settings.chat_url, settings.chat_model, reveal(settings.chat_api_key), timeout, provider=provider
        )
    return found


def providers(settings: Settings) -> dict[str, str]:
    """Who serves each GenAI operation, in the names of OpenTelemetry's conventions where they have one."""
    found = {"text_completion": "vllm", "embeddings": "onnxruntime", "rerank": "onnxruntime"}
    for operation, url, model, given in [
        ("chat", settings.chat_url, settings.chat_model, settings.chat_provider),
        ("embeddings", settings.embedder_url, settings.embedder, None),
        ("rerank", settings.reranker_url, settings.reranker, None),
    ]:
        if url and model:
            provider = given or provider_of(url, model)
            found[operation] = _PROVIDER_NAMES.get(provider, provider)
    return found


def policy(settings: Settings, name: str, endpoint: PolicyServer) -> ChatPolicy | Context1:
    return ChatPolicy(endpoint, settings.chat_fields) if name == "chat" else Context1(endpoint)


def wording_of(settings: Settings) -> Wording:
    try:
        path = settings.wording_file
        return wording.parse_wording(json.loads(path.read_bytes())) if path else wording.DEFAULT
    except (OSError, ValueError) as error:
        raise InvalidArgument(f"LEAFSCAR_WORDING_FILE cannot be used: {error}.") from None
