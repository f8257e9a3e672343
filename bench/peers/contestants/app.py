"""The HTTP front of every peer, which a copy of functions/chat/serve.py serves.

The module that PEER names has `reply(session_id, question)`, a generator of text, blocking or asynchronous.
"""

import asyncio
import importlib
import json
import os

import uvloop
from loopback import keep_to_loopback

_CHUNK = b'data: {"object":"chat.completion.chunk","choices":[{"index":0,"delta":{"content":%b}}]}\n\n'


def create_app(reply):
    async def app(scope, receive, send):
        if scope["path"] == "/ready":
            await send({"type": "http.response.start", "status": 200})
            return await send({"type": "http.response.body"})
        body, more = b"", True
        while more:
            message = await receive()
            body, more = body + message.get("body", b""), message.get("more_body")
        session_id = dict(scope["headers"])[b"x-session-id"].decode()
        pieces = reply(session_id, json.loads(body)["messages"][-1]["content"])

        def forward(text):
            chunk = _CHUNK % json.dumps(text).encode()
            return send({"type": "http.response.body", "body": chunk, "more_body": True})

        headers = [(b"content-type", b"text/event-stream")]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        if hasattr(pieces, "__aiter__"):
            async for text in pieces:
                await forward(text)
        else:
            # Lambda gives a process one request at a time, so blocking the loop is safe, and spares the
            # peer a change of threads for each chunk.
            for text in pieces:
                await forward(text)
                await asyncio.sleep(0)  # uvloop writes only when its loop turns.
        return await send({"type": "http.response.body", "body": b"data: [DONE]\n\n"})

    return app


keep_to_loopback(uvloop.Loop)
app = create_app(importlib.import_module(os.environ["PEER"]).reply)
