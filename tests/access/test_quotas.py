import json
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import pytest

from context_mode.access.callers import Caller, Owner
from context_mode.core.errors import QuotaExceeded
from context_mode.service.wiring import Services
from context_mode.settings import Settings
from context_mode.store.usage import Payer

MIDNIGHT = int(datetime.fromisoformat("2031-03-02T00:00Z").timestamp())
NOW = MIDNIGHT - 90.5


@pytest.fixture
def stack(make_stack, make_config):
    return make_stack(make_config(), background=False)


@pytest.fixture
def quotas(stack):
    return Services(Settings(stack.environment("chat"))).quotas


def caller(user="ann", tenant="acme", credential="key_1", **limits):
    return Payer.of(Caller(Owner(tenant, user), credential, **limits))


def is_spent(quotas, who, now=NOW):
    try:
        quotas.check(who, now)
    except QuotaExceeded:
        return True
    return False


def test_a_keys_quota_is_shared_by_its_users_and_renewed_at_midnight_utc(quotas):
    quotas.charge(caller("ann", daily_tokens=100), 99, NOW)
    assert not is_spent(quotas, caller("bob", daily_tokens=100))
    quotas.charge(caller("bob", daily_tokens=100), 1, NOW)
    with pytest.raises(QuotaExceeded, match="key's daily quota of 100") as raised:
        quotas.check(caller("cy", daily_tokens=100), NOW)
    assert raised.value.retry_after == 91
    assert not is_spent(quotas, caller(daily_tokens=100), MIDNIGHT)
    assert not is_spent(quotas, caller(credential="key_2", daily_tokens=100))


def test_a_users_quota_follows_them_across_credentials_and_binds_nobody_else(quotas):
    quotas.charge(caller(user_daily_tokens=10), 10, NOW)
    assert is_spent(quotas, caller(credential="jwt", user_daily_tokens=10))
    assert not is_spent(quotas, caller("bob", user_daily_tokens=10))
    assert not is_spent(quotas, caller(tenant="other", user_daily_tokens=10))


def test_charges_at_once_all_count(quotas):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: quotas.charge(caller(daily_tokens=1), 5, NOW), range(16)))
    assert is_spent(quotas, caller(daily_tokens=80))
    assert not is_spent(quotas, caller(daily_tokens=81))


@pytest.mark.parametrize(
    ("who", "operations"),
    [
        (caller(), []),
        (caller("", user_daily_tokens=9), []),
        (caller(daily_tokens=9), ["BatchGetItem", "UpdateItem"]),
        (caller(daily_tokens=9, user_daily_tokens=9), ["BatchGetItem", "UpdateItem", "UpdateItem"]),
    ],
)
def test_only_quotas_that_are_set_cost_calls(stack, quotas, who, operations):
    quotas.check(who, NOW)
    quotas.charge(who, 5, NOW)
    assert [call.operation for call in stack.aws_calls] == operations


def test_counters_expire_and_name_no_user(stack, quotas):
    quotas.charge(caller("ann@example.com", daily_tokens=9, user_daily_tokens=9), 5, NOW)
    items = stack.client("dynamodb").scan(TableName=stack.outputs["TableName"])["Items"]
    assert [item["expires"] for item in items if "spent" in item] == [{"N": str(MIDNIGHT)}] * 2
    assert "ann@" not in json.dumps(items)
