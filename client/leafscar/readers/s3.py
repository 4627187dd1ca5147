"""S3 as an fsspec file system, read-only. s3fs would hold back the version of boto3 that the service uses."""

import os
import shutil
from contextlib import closing
from pathlib import Path
from typing import Any

import boto3
from botocore.config import Config
from fsspec import AbstractFileSystem

Info = dict[str, Any]


class S3FileSystem(AbstractFileSystem):  # type: ignore[misc]
    """A path is `BUCKET/KEY`. The usual `AWS_*` variables and files give the credentials and the endpoint."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        os.environ.setdefault("AWS_EC2_METADATA_DISABLED", "true")  # boto3 would try that address unasked.
        self._client = boto3.Session().client(
            "s3", config=Config(connect_timeout=10, retries={"mode": "standard"})
        )

    def info(self, path: str, **_: Any) -> Info:
        """Asks only about the path, because a policy may allow no listing of its parent."""
        bucket, __, key = path.partition("/")
        found = self._client.list_objects_v2(Bucket=bucket, Prefix=f"{key}/" if key else "", MaxKeys=1)
        if found["KeyCount"] or not key:
            return {"name": path, "type": "directory"}
        for each in self._client.list_objects_v2(Bucket=bucket, Prefix=key, MaxKeys=1).get("Contents", ()):
            if each["Key"] == key:
                return _described(bucket, each)
        raise FileNotFoundError("No such file or folder")

    def ls(self, path: str, detail: bool = True, **_: Any) -> list[Info]:
        """`path` ends in a slash."""
        bucket, __, prefix = path.partition("/")
        found: list[Info] = []
        for page in self._client.get_paginator("list_objects_v2").paginate(
            Bucket=bucket, Prefix=prefix, Delimiter="/"
        ):
            found += (_described(bucket, each) for each in page.get("Contents", ()))
            found += (
                {"name": f"{bucket}/{each['Prefix']}", "type": "directory"}
                for each in page.get("CommonPrefixes", ())
            )
        return found

    def get_file(self, rpath: str, lpath: str, **_: Any) -> None:
        bucket, __, key = rpath.partition("/")
        with (
            closing(self._client.get_object(Bucket=bucket, Key=key)["Body"]) as body,
            Path(lpath).open("wb") as file,
        ):
            shutil.copyfileobj(body, file)


def _described(bucket: str, listed: Any) -> Info:
    name = f"{bucket}/{listed['Key']}"
    return {
        "name": name,
        "type": "file",
        "size": listed["Size"],
        "mtime": listed["LastModified"],
        "etag": listed["ETag"],
    }
