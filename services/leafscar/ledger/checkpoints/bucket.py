"""A checkpoint store, or an archive, in S3.

Object Lock protects versions and not names: anyone who may write can put a delete marker or another version on top. So
every listing is of versions, and every read names a version.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError

from leafscar.errors import InvalidArgument
from leafscar.ledger.checkpoints.stores import MOST_BYTES, File, Unpublished
from leafscar.operations import aws
from leafscar.record.format import short_id

_CONFIG = Config(
    connect_timeout=3,
    read_timeout=5,
    retries={"mode": "standard", "total_max_attempts": 2},
    max_pool_connections=32,
)
_REMEDIES = {
    "NoSuchBucket": "Check LEAFSCAR_CHECKPOINT_URL, or LEAFSCAR_ARCHIVE_URL.",
    "AccessDenied": "Give the service's key the actions that docs/proof.md lists.",
    **dict.fromkeys(
        ("InvalidAccessKeyId", "SignatureDoesNotMatch"), "Check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
    ),
    "InvalidRequest": "See that the bucket has Object Lock.",
}


class Lock(NamedTuple):
    mode: str
    """Empty for an object that is not locked."""
    until: datetime | None


class Bucket:
    def __init__(
        self,
        url: str,
        endpoint: str | None = None,
        lock_days: int | None = None,
        most_bytes: int = MOST_BYTES,
    ) -> None:
        """`url` is s3://BUCKET/PREFIX. Without `lock_days`, the bucket's default retention applies."""
        self._url, self._lock_days = url.rstrip("/"), lock_days
        self._most_bytes = most_bytes
        self._name, _, prefix = self._url.removeprefix("s3://").partition("/")
        self._prefix = f"{prefix}/" if prefix else ""
        try:
            self._s3 = aws.session().client("s3", endpoint_url=endpoint, config=_CONFIG)
        except (BotoCoreError, ValueError) as error:
            raise InvalidArgument(
                f"Cannot create a client for {self}: {error}. Check LEAFSCAR_S3_ENDPOINT_URL and the AWS_* variables."
            ) from None

    def __str__(self) -> str:
        return self._url

    def folders(self, folder: str) -> list[str]:
        pages = self._pages(folder, Delimiter="/")
        found = {each["Prefix"] for page in pages for each in page.get("CommonPrefixes", ())}
        return sorted(name.removeprefix(self._prefix) for name in found)

    def files(self, folder: str, after: str = "") -> Iterator[File]:
        pages = self._pages(folder, **({"KeyMarker": self._prefix + after} if after else {}))
        listed = (version for page in pages for version in page.get("Versions", ()))
        for key, group in groupby(listed, itemgetter("Key")):
            newest_first = list(group)
            versions = [partial(self._read, key, each["VersionId"]) for each in reversed(newest_first)]
            yield File(key.removeprefix(self._prefix), versions, hidden=not newest_first[-1]["IsLatest"])

    def write_once(self, name: str, data: bytes) -> None:
        with self._our_errors():
            try:
                self._put(name, data)
            except ClientError as error:
                if _code(error) == "ConditionalRequestConflict":  # Another replica is writing it just now.
                    self.write_once(name, data)
                elif _code(error) != "PreconditionFailed":
                    raise

    def file(self, name: str) -> File | None:
        return next((file for file in self.files(name) if file.name == name), None)

    def replace(self, name: str, data: bytes) -> None:
        it: Any = {"Bucket": self._name, "Key": self._prefix + name}
        with self._our_errors():
            ours = self._s3.put_object(**it, Body=data, ChecksumAlgorithm="SHA256").get("VersionId", "null")
            for page in self._pages(name):
                for each in (*page.get("Versions", ()), *page.get("DeleteMarkers", ())):
                    if each["Key"] == it["Key"] and each["VersionId"] != ours:
                        self._s3.delete_object(**it, VersionId=each["VersionId"])

    def probe(self) -> Lock:
        """Writes a test object like a checkpoint, and tries to delete it. Returns the lock that prevented that."""
        name = f"probes/{short_id()}"
        with self._our_errors():
            it: Any = {"Bucket": self._name, "Key": self._prefix + name}
            if version := self._put(name, b"Written by `leafscar doctor`.\n"):
                it["VersionId"] = version
            head = self._s3.head_object(**it)
            try:
                self._s3.delete_object(**it)
            except ClientError:
                return Lock(head.get("ObjectLockMode", ""), head.get("ObjectLockRetainUntilDate"))
        return Lock("", None)

    def _put(self, name: str, data: bytes) -> str | None:
        lock: dict[str, Any] = {}
        if self._lock_days:
            until = datetime.now(UTC) + timedelta(days=self._lock_days)
            lock = {"ObjectLockMode": "COMPLIANCE", "ObjectLockRetainUntilDate": until}
        return self._s3.put_object(
            Bucket=self._name,
            Key=self._prefix + name,
            Body=data,
            IfNoneMatch="*",
            ChecksumAlgorithm="SHA256",
            **lock,
        ).get("VersionId")

    def _pages(self, folder: str, **options: Any) -> Iterator[Any]:
        with self._our_errors():
            paginator = self._s3.get_paginator("list_object_versions")
            yield from paginator.paginate(Bucket=self._name, Prefix=self._prefix + folder, **options)

    def _read(self, key: str, version: str) -> bytes:
        with self._our_errors():
            found = self._s3.get_object(Bucket=self._name, Key=key, VersionId=version)
            with found["Body"]:
                return found["Body"].read() if found["ContentLength"] <= self._most_bytes else b""

    @contextmanager
    def _our_errors(self) -> Iterator[None]:
        try:
            yield
        except ClientError as error:
            remedy = _REMEDIES.get(_code(error), "Check the bucket, and LEAFSCAR_S3_ENDPOINT_URL.")
            raise Unpublished(f"{self} refused {error.operation_name}: {_code(error)}. {remedy}") from None
        except NoCredentialsError:
            raise Unpublished(
                f"There are no credentials for {self}. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY or, for "
                "an EC2 instance's role, AWS_EC2_METADATA_DISABLED=false."
            ) from None
        except BotoCoreError as error:
            raise Unpublished(
                f"{self} does not answer ({type(error).__name__}). Check LEAFSCAR_S3_ENDPOINT_URL, and that "
                "the store is up."
            ) from None


def _code(error: ClientError) -> str:
    return error.response.get("Error", {}).get("Code", "")[:100]
