import pytest

from context_mode.config.schema import Config
from context_mode.core.prompt import Ask
from context_mode.core.prompt.plan import plan
from context_mode.tokenizer import count
from tests.core.session import Session, user


@pytest.mark.parametrize(
    ("keys", "tokens", "least", "most"),
    [
        ({}, 50, 1_000, 1_000),
        ({}, 500, 2_000, 2_200),
        ({}, 1_000, 3_000, 3_000),
        ({"recall_tokens": 1_000}, 1_000, 1_000, 1_000),
        ({"max_context_tokens": 10_000}, 1_000, 1_000, 1_000),
    ],
)
def test_recall_has_more_room_for_long_exchanges_unless_it_was_sized(keys, tokens, least, most):
    models = {"main": {"provider": "bedrock", "name": "any"}}
    config = Config.model_validate({"models": models, "profiles": {"default": {"model": "main", **keys}}})
    session = Session(config.policy(config.profiles["default"]))
    session.chat(28, tokens)
    assert least <= plan(session.history, Ask((user("Why?"),)), session.policy, count).query.tokens <= most
