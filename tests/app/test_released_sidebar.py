"""Sessions that release 0.1.0 stored are in every listing, with a title, and nobody has to do anything."""

from context_mode.service import indexing
from tests.released.conftest import open_released

__all__ = ["open_released"]


def test_released_sessions_are_in_every_order_with_a_title_and_take_feedback(open_released, monkeypatch):
    monkeypatch.setattr(indexing, "MAX_UPGRADES", 1)
    with open_released() as released:

        def listed(user, query):
            found, page = [], {"has_more": True, "last_id": ""}
            while page["has_more"]:
                page = released.ok(user, f"/conversations?{query}&after={page['last_id']}")
                found += page["data"]
            return found

        for user in ("ada", "bob", "cy", None):
            before = listed(user, "limit=100")
            for query in ("limit=100", "limit=1", "order=asc"):
                by_update = listed(user, f"order_by=updated_at&{query}")[:: -1 if "asc" in query else 1]
                assert sorted(by_update, key=lambda entry: entry["id"]) == sorted(before, key=lambda entry: entry["id"])
                assert sorted(by_update, key=lambda entry: -entry["updated_at"]) == by_update
            for entry in before:
                first = next(item for item in released.items(user, entry["id"]) if item.get("role") == "user")
                said = " ".join(part.get("text", "") for part in first["content"])
                assert " ".join(said.split()).startswith(entry["title"])
                assert entry["created_at"] <= entry["updated_at"] < entry["created_at"] + 60

        *_, oldest = sessions = [entry["id"] for entry in listed("bob", "order_by=updated_at")]
        assert len(sessions) > 2
        released.ok("bob", f"/conversations/{oldest}/items", {"items": [{"role": "user", "content": "Back"}]})
        calls = released.stack.record()
        assert [entry["id"] for entry in listed("bob", "order_by=updated_at")] == [oldest, *sessions[:-1]]
        assert "by-update" in [call.request.get("IndexName") for call in calls]
        assert {call.operation for call in calls} <= {"Query", "GetItem", "BatchGetItem", "GetObject"}

        for entry in listed("bob", "limit=100"):
            items = released.items("bob", entry["id"])
            rated = released.ok("bob", f"/conversations/{entry['id']}/items/{items[0]['id']}", {"metadata": {"up": 1}})
            assert rated == {**items[0], "metadata": {"up": 1}}
            exported = [each.get("item") for each in released.ok("bob", "/users/me/export")["data"]]
            assert all(item in exported for item in (rated, *items[1:]))
