"""A plain HTTP client for the local stack, and a look at what the stack has stored."""

import json

import urllib3

from context_mode.core import terms
from context_mode.recall.segment import Segment
from context_mode.store import codec, layout


class Driver:
    def __init__(self, stack, key=None, user=None):
        self.stack = stack
        self.headers = {
            "Authorization": f"Bearer {key or stack.api_key}",
            **({"X-User-Id": user} if user else {}),
        }
        self._http = urllib3.PoolManager(maxsize=16, retries=False, timeout=60)

    def call(self, method, path, body=None, headers=None):
        return self._http.request(
            method,
            f"{self.stack.url}/v1{path}",
            body=None if body is None else json.dumps(body),
            headers={**self.headers, "Content-Type": "application/json", **(headers or {})},
        )

    def ok(self, method, path, body=None, headers=None):
        answer = self.call(method, path, body, headers)
        assert answer.status == 200, answer.data
        return answer.json()

    def send(self, *messages, session="s", headers=None, **fields):
        """A turn, whatever its outcome. A string stands for a user message."""
        body = {"model": "default", "messages": [as_message(message) for message in messages], **fields}
        return self.call("POST", "/chat/completions", body, {"X-Session-Id": session, **(headers or {})})

    def say(self, *messages, **options):
        """The assistant's message."""
        answer = self.send(*messages, **options)
        assert answer.status == 200, answer.data
        return answer.json()["choices"][0]["message"]

    def chat(self, turns, *, session="s", drain=True, **options):
        for number in range(turns):
            self.say(f"Message {number} is about the weather, which is mild this week.", session=session, **options)
            if drain:
                self.stack.drain("summarizer")

    def conversation(self, session="s"):
        return self.ok("GET", f"/conversations/{session}")

    def items(self, session="s", order="asc"):
        found, after = [], ""
        while True:
            page = self.ok("GET", f"/conversations/{session}/items?order={order}&limit=100{after}")
            found += page["data"]
            if not page["has_more"]:
                return found
            after = f"&after={page['last_id']}"

    def texts(self, session="s", order="asc"):
        return [text_of(item) for item in self.items(session, order)]

    def preview(self, question, session="s", profile="default"):
        return self.ok("POST", f"/conversations/{session}/context", {"model": profile, "input": question})

    def receipt(self, session="s"):
        return self.ok("GET", f"/conversations/{session}/receipts?order=desc&limit=1")["data"][0]


def as_message(message):
    return {"role": "user", "content": message} if isinstance(message, str) else message


def text_of(item):
    return (
        "".join(part.get("text", "") for part in item.get("content", ()))
        or item.get("output")
        or item.get("arguments", "")
    )


def stored_items(stack):
    """Every item that belongs to a session or an owner."""
    pages = stack.client("dynamodb").get_paginator("scan").paginate(TableName=stack.outputs["TableName"])
    return [item for page in pages for item in page["Items"] if item["pk"]["S"][:2] in ("O#", "G#")]


def stored_objects(stack):
    s3, bucket = stack.client("s3"), stack.outputs["BucketName"]
    keys = [entry["Key"] for entry in s3.list_objects_v2(Bucket=bucket).get("Contents", ())]
    return {key: s3.get_object(Bucket=bucket, Key=key)["Body"].read() for key in keys}


def stored_blobs(stack):
    return list(stored_objects(stack).values())


def segments_in(data):
    """Those that lie end to end in an object of the index, which has no other bytes."""
    while data:
        yield (segment := Segment.decode(data))
        body = segment.encode()
        assert data.startswith(body)
        data = data[len(body) :]


def _stored(stack):
    """Every value of the whole table and the whole bucket: as text, and apart from that the index's segments."""
    pages = stack.client("dynamodb").get_paginator("scan").paginate(TableName=stack.outputs["TableName"])
    values = [
        (item["sk"]["S"], value)
        for page in pages
        for item in page["Items"]
        for typed in item.values()
        for value in typed.values()
    ]
    texts, segments = [], []
    for place, value in [*values, *stored_objects(stack).items()]:
        if not isinstance(value, bytes):
            texts.append(value)
        elif place.startswith(("IX#", "index/")):
            segments += segments_in(value)
        elif not place.startswith(layout.INDEX):
            # Binary data of a kind that is not known here fails, so that nothing new escapes the search.
            texts.append(codec.unpack(value))
    return json.dumps(texts, ensure_ascii=False), segments


def stored_text(stack):
    return _stored(stack)[0]


def traces_of(stack, word):
    """How often the word is stored, as text or as a term of the index."""
    text, segments = _stored(stack)
    return text.count(word) + sum(bool(segment.holders(terms.key(terms.terms(word)[0]))) for segment in segments)


def table_calls(stack):
    """The chat function's DynamoDB calls for sessions. The config's refresh is on a timer, and no turn's own."""
    calls = [call for call in stack.aws_calls if (call.function, call.service) == ("chat", "dynamodb")]
    return [call for call in calls if "SERVICE" not in str(call.request)]


def is_summary_call(request):
    return request.model == "light"
