"""Conversations and receipts as callers see them."""

from typing import Any

from context_mode.api import ids
from context_mode.api.responses.write import usage_object
from context_mode.core.prompt.receipt import summary_digest
from context_mode.core.turns import Address, Summary, Turn
from context_mode.service.branches import Branch
from context_mode.service.conversations import Conversation
from context_mode.service.jobs import Status


def conversation_object(conversation: Conversation) -> dict[str, Any]:
    running = conversation.running
    return {
        "id": conversation.id,
        "object": "conversation",
        "created_at": conversation.created_at,
        "updated_at": conversation.updated_at,
        "metadata": {},
        **conversation.labels,
        "title": conversation.title,
        "turns": conversation.turns,
        "running": running and {"response_id": ids.response_id(running.address), "started_at": running.started_at},
        "summary": conversation.summary,
        "expires_at": conversation.expires_at,
        "pending_jobs": conversation.pending_jobs,
        "jobs": list(map(_job_object, conversation.jobs)),
        **({} if conversation.snippet is None else {"snippet": conversation.snippet}),
    }


def _job_object(job: Status) -> dict[str, Any]:
    error = {"code": job.code, "message": job.message} if job.code else None
    return {"work": job.work, "status": job.status, "error": error}


def branch_object(branch: Branch) -> dict[str, Any]:
    return {
        "id": branch.id,
        "object": "conversation.branch",
        "active": branch.active,
        "turns": branch.tip.lineage.depth,
        "forks_after": branch.first.parent,
        "first_turn": branch.first.number,
        "last_turn": branch.tip.number,
        "created_at": branch.first.created_at,
    }


def summary_object(summary: Summary) -> dict[str, Any]:
    return {
        "object": "summary",
        "through": summary.through,
        "text": summary.text,
        "digest": summary_digest(summary.text),
    }


def receipt_object(address: Address, turn: Turn) -> dict[str, Any]:
    assert turn.outcome is not None
    return {
        "id": ids.response_id(address),
        "object": "receipt",
        "turn": turn.number,
        "parent": turn.parent,
        "created_at": turn.created_at,
        "usage": usage_object(turn.outcome.usage),
        **turn.outcome.receipt,
    }
