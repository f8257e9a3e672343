"""Large turns and attachments, in S3 under their generation."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

from context_mode.aws import Aws
from context_mode.store.table import call_aws


class Blobs:
    def __init__(self, aws: Aws, bucket: str) -> None:
        self._aws = aws
        self._bucket = bucket

    @cached_property
    def _client(self) -> Any:
        return self._aws.client("s3")

    def put(self, key: str, data: bytes) -> None:
        call_aws(self._client.put_object, Bucket=self._bucket, Key=key, Body=data)

    def get(self, key: str, start: int = 0) -> bytes:
        part = {"Range": f"bytes={start}-"} if start else {}
        data: bytes = call_aws(call_aws(self._client.get_object, Bucket=self._bucket, Key=key, **part)["Body"].read)
        return data

    def delete(self, key: str) -> None:
        call_aws(self._client.delete_object, Bucket=self._bucket, Key=key)

    def keys(self, prefix: str) -> Iterator[str]:
        after = ""
        while True:
            page = call_aws(self._client.list_objects_v2, Bucket=self._bucket, Prefix=prefix, StartAfter=after)
            keys = [entry["Key"] for entry in page.get("Contents", ())]
            yield from keys
            if not page["IsTruncated"]:
                return
            after = keys[-1]
