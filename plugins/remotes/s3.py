"""An S3 bucket as a remote, through boto3, which finds credentials, region and endpoint in the usual AWS places."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from buildkit import FetchError, Refused, Remote

from .common import PIECE_BYTES, require_extra

if TYPE_CHECKING:
    import requests
    from mypy_boto3_s3 import S3Client

_ATTEMPTS = 3
_MAX_WAIT_SECONDS = 60
_ACCESS = (
    "check AWS_PROFILE or AWS_ACCESS_KEY_ID; reading takes s3:GetObject and s3:ListBucket, and pushing s3:PutObject"
)


class Bucket(Remote):
    """`s3://BUCKET/PREFIX`."""

    schemes = ("s3",)

    def __init__(self, url: str, *, session: Callable[[], requests.Session]) -> None:
        super().__init__(url, session=session)
        require_extra("boto3", extra="s3")
        self._bucket, _, folder = url.partition("://")[2].partition("/")
        if not self._bucket or not set(":@").isdisjoint(self._bucket) or "?" in url:
            hint = "write s3://BUCKET/PREFIX, and give a server other than Amazon's as AWS_ENDPOINT_URL"
            raise Refused("an s3:// remote takes a bucket and a prefix, and nothing else", hints=[hint])
        self._folder = "".join(f"{part}/" for part in folder.split("/") if part)
        self._client: S3Client | None = None
        self._lock = threading.Lock()

    @contextmanager
    def read(self, name: str) -> Iterator[Iterable[bytes]]:
        with self._connected() as client:
            body = client.get_object(Bucket=self._bucket, Key=self._folder + name)["Body"]

        def pieces() -> Iterator[bytes]:
            with self._connected():
                yield from body.iter_chunks(PIECE_BYTES)

        with closing(body):
            yield pieces()

    def write(self, name: str, file: Path) -> None:
        from boto3.s3.transfer import TransferConfig, create_transfer_manager

        # A large file goes up in parts, which stay invisible until the last request joins them.
        with self._connected() as client, create_transfer_manager(client, TransferConfig()) as manager:
            manager.upload(str(file), self._bucket, self._folder + name).result()

    def names(self, prefix: str) -> Iterable[str]:
        with self._connected() as client:
            pages = client.get_paginator("list_objects_v2").paginate(Bucket=self._bucket, Prefix=self._folder + prefix)
            return [item["Key"].removeprefix(self._folder) for page in pages for item in page.get("Contents", ())]

    @contextmanager
    def _connected(self) -> Iterator[S3Client]:
        """Yield the client, and turn its errors into those that `Remote` prescribes."""
        from botocore.exceptions import BotoCoreError, ClientError
        from urllib3.exceptions import HTTPError

        try:
            with self._lock:
                self._client = self._client or _make_client()
            yield self._client
        except ClientError as error:
            status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
            if error.response.get("Error", {}).get("Code") == "NoSuchKey":
                raise FileNotFoundError(str(error)) from error
            if status >= 500 or status == 429:
                raise ConnectionError(str(error)) from error
            raise FetchError(str(error), hints=[_ACCESS] if status == 403 else []) from error
        except (BotoCoreError, HTTPError) as error:
            raise ConnectionError(str(error)) from error


def _make_client() -> S3Client:
    # boto3's own client is this one with a few more methods; importing it would slow down every pull.
    import botocore.config
    import botocore.session

    session = botocore.session.get_session()
    config = botocore.config.Config(
        connect_timeout=10,
        retries={"mode": "standard"},
        # Many other makers' servers refuse the newer checksums, and the manifest has our own.
        request_checksum_calculation="when_required",
        response_checksum_validation="when_required",
        signature_version=None if session.get_credentials() else botocore.UNSIGNED,
    )
    try:
        client = cast("S3Client", session.create_client("s3", config=config))
    except ValueError as error:
        raise FetchError(str(error), hints=["AWS_ENDPOINT_URL starts with https:// or http://"]) from error
    client.meta.events.register_first("needs-retry.s3", _asked_wait)
    return client


def _asked_wait(response: Any, attempts: int, **_: Any) -> Any:
    """Return the seconds that a busy server asks for, which botocore ignores. None leaves the choice to botocore."""
    if response and response[0].status_code in (429, 503) and attempts < _ATTEMPTS:
        seconds = response[0].headers.get("Retry-After", "")
        if seconds.isdecimal() and int(seconds) <= _MAX_WAIT_SECONDS:
            return int(seconds)
    return None
