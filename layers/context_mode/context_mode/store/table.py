"""The one DynamoDB table, in plain Python values. Reads are consistent by default; failures are `StoreUnavailable`."""

import random
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from botocore.exceptions import BotoCoreError, ClientError

from context_mode.aws import Aws
from context_mode.core.errors import StoreUnavailable
from context_mode.store.codec import FORMAT, check

Item = dict[str, Any]
"""Values are str, int, bool or bytes. The key is `pk` and `sk`."""
Key = tuple[str, str]

_BATCH_ATTEMPTS = 8
_CONFLICT_ATTEMPTS = 4


class ConditionFailed(Exception):
    def __init__(self, found: Item | None = None) -> None:
        super().__init__("a write's condition did not hold")
        self.found = found
        """For a single write, the item as it stood."""


def call_aws(operation: Callable[..., Any], **request: Any) -> Any:
    """Call a client's method, and translate what it raises."""
    attempt = 0
    while True:
        attempt += 1
        try:
            return operation(**request)
        except ClientError as error:
            answer: Any = error.response
            reasons = (answer["Error"], *answer.get("CancellationReasons", ()))
            codes = {str(reason.get("Code")).removesuffix("Exception") for reason in reasons}
            if "ConditionalCheckFailed" in codes:
                raise ConditionFailed(_decode(answer["Item"]) if answer.get("Item") else None) from None
            # The SDK tries neither again: a write that met a transaction, nor a transaction that was throttled.
            if not codes & {"TransactionConflict", "ThrottlingError"} or attempt == _CONFLICT_ATTEMPTS:
                raise StoreUnavailable("The store is unavailable. Try again.") from error
            time.sleep(random.uniform(0, 0.02 * 2**attempt))
        except BotoCoreError as error:
            raise StoreUnavailable("The store cannot be reached. Try again.") from error


class Table:
    """Expressions name values as `:name` and take them as keyword arguments. They use no `#name`, so
    attribute names must avoid DynamoDB's reserved words."""

    def __init__(self, aws: Aws, name: str) -> None:
        self._client = aws.client("dynamodb")
        self._name = name

    def get(self, key: Key, *, fresh: bool = True) -> Item | None:
        found = call_aws(self._client.get_item, TableName=self._name, Key=_key(key), ConsistentRead=fresh)
        return _decode(found["Item"]) if "Item" in found else None

    def get_many(self, keys: Iterable[Key], *, fresh: bool = True) -> dict[Key, Item]:
        found = {}
        for batch in _batches([_key(key) for key in dict.fromkeys(keys)], 100):
            request = {self._name: {"Keys": batch, "ConsistentRead": fresh}}
            for answer in _until_done(self._client.batch_get_item, request, "UnprocessedKeys"):
                for item in map(_decode, answer["Responses"].get(self._name, ())):
                    found[item["pk"], item["sk"]] = item
        return found

    def query(
        self, pk: str, low: str, high: str, *, newest_first: bool = False, page: int | None = None, fresh: bool = True
    ) -> Iterator[Item]:
        """Items with `low <= sk <= high`. A page is read only when the iterator reaches it.

        A read that need not be `fresh` is eventually consistent, at half the price.
        """
        return self._pages(
            page,
            KeyConditionExpression="pk = :pk AND sk BETWEEN :low AND :high",
            ExpressionAttributeValues=_values({"pk": pk, "low": low, "high": high}),
            ScanIndexForward=not newest_first,
            ConsistentRead=fresh,
        )

    def prefixed(self, pk: str, prefix: str, *, newest_first: bool = False, page: int | None = None) -> Iterator[Item]:
        return self.query(pk, prefix or "!", prefix + "\x7f", newest_first=newest_first, page=page)

    def by_time(self, pk: str, by: str, after: Item | None, *, newest_first: bool, page: int) -> Iterator[Item]:
        """Keys of the partition's items that have the attribute `by`, in its order. Eventually consistent."""
        start = {"ExclusiveStartKey": _encode({name: after[name] for name in ("pk", "sk", by)})} if after else {}
        return self._pages(
            page,
            IndexName={"created": "by-creation", "updated": "by-update"}[by],
            KeyConditionExpression="pk = :pk",
            ExpressionAttributeValues=_values({"pk": pk}),
            ScanIndexForward=not newest_first,
            **start,
        )

    def put(self, item: Item, condition: str = "", /, **values: Any) -> None:
        call_aws(self._client.put_item, **self.putting(item, condition, **values)["Put"])

    def update(self, key: Key, expression: str, condition: str = "", /, **values: Any) -> None:
        """`expression` must have a SET clause."""
        call_aws(self._client.update_item, **self.updating(key, expression, condition, **values)["Update"])

    def updated(self, key: Key, expression: str, condition: str = "", /, **values: Any) -> Item:
        """Update the item, and return it as that left it."""
        request = self.updating(key, expression, condition, **values)["Update"]
        return _decode(call_aws(self._client.update_item, ReturnValues="ALL_NEW", **request)["Attributes"])

    def delete(self, key: Key, condition: str = "", /, **values: Any) -> None:
        call_aws(self._client.delete_item, **self.deleting(key, condition, **values)["Delete"])

    def put_many(self, items: Iterable[Item]) -> None:
        self._write_many([{"PutRequest": {"Item": _encode({**item, "v": FORMAT})}} for item in items])

    def delete_many(self, keys: Iterable[Key]) -> None:
        self._write_many([{"DeleteRequest": {"Key": _key(key)}} for key in keys])

    def transact(self, steps: Sequence[Mapping[str, Any]]) -> None:
        """All or none of `steps`, which the four methods below make."""
        call_aws(self._client.transact_write_items, TransactItems=steps)

    def putting(self, item: Item, condition: str = "", /, **values: Any) -> dict[str, Any]:
        return {"Put": self._write(condition, values, Item=_encode({**item, "v": FORMAT}))}

    def updating(self, key: Key, expression: str, condition: str = "", /, **values: Any) -> dict[str, Any]:
        expression = expression.replace("SET ", "SET v = :v, ", 1)
        return {"Update": self._write(condition, {**values, "v": FORMAT}, Key=_key(key), UpdateExpression=expression)}

    def deleting(self, key: Key, condition: str = "", /, **values: Any) -> dict[str, Any]:
        return {"Delete": self._write(condition, values, Key=_key(key))}

    def checking(self, key: Key, condition: str, /, **values: Any) -> dict[str, Any]:
        return {"ConditionCheck": self._write(condition, values, Key=_key(key))}

    def _write(self, condition: str, values: Item, **request: Any) -> dict[str, Any]:
        if condition:
            request.update(ConditionExpression=condition, ReturnValuesOnConditionCheckFailure="ALL_OLD")
        if values:
            request["ExpressionAttributeValues"] = _values(values)
        return {"TableName": self._name, **request}

    def _write_many(self, writes: list[Any]) -> None:
        for batch in _batches(writes, 25):
            for _ in _until_done(self._client.batch_write_item, {self._name: batch}, "UnprocessedItems"):
                pass

    def _pages(self, page: int | None, **request: Any) -> Iterator[Item]:
        while True:
            answer = call_aws(self._client.query, TableName=self._name, **request, **({"Limit": page} if page else {}))
            yield from map(_decode, answer["Items"])
            if "LastEvaluatedKey" not in answer:
                return
            request["ExclusiveStartKey"] = answer["LastEvaluatedKey"]
            # A reader that wants more than it asked for will likely want much more.
            page = page and min(page * 4, 1000)


def _until_done(operation: Callable[..., Any], request: Any, leftovers: str) -> Iterator[Any]:
    for attempt in range(_BATCH_ATTEMPTS):
        answer = call_aws(operation, RequestItems=request)
        yield answer
        if not (request := answer.get(leftovers)):
            return
        time.sleep(0.02 * 2**attempt)
    raise StoreUnavailable("The store is too busy. Try again.")


def _batches(entries: list[Any], size: int) -> Iterator[list[Any]]:
    return (entries[start : start + size] for start in range(0, len(entries), size))


def _key(key: Key) -> Item:
    return {"pk": {"S": key[0]}, "sk": {"S": key[1]}}


def _values(values: Item) -> Item:
    return _encode({f":{name}": value for name, value in values.items()})


_TAGS = {str: "S", int: "N", bool: "BOOL", bytes: "B"}


def _encode(item: Item) -> Item:
    return {name: {_TAGS[type(value)]: str(value) if type(value) is int else value} for name, value in item.items()}


def _decode(item: Item) -> Item:
    plain = {name: int(raw) if tag == "N" else raw for name, typed in item.items() for tag, raw in typed.items()}
    check(plain)
    return plain
