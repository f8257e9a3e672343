"""DynamoDB refuses a write that meets a transaction on its item. moto never does, so the answers are stubbed."""

import pytest
from botocore.stub import Stubber

from context_mode.aws import Aws
from context_mode.core.errors import StoreUnavailable
from context_mode.settings import Settings
from context_mode.store.table import Table

KEY = ("O#owner", "S#session")


@pytest.fixture
def stubbed(stack):
    aws = Aws(Settings(stack.environment("sessions")))
    with Stubber(aws.client("dynamodb")) as stub:
        yield Table(aws, "table"), stub
        stub.assert_no_pending_responses()


def test_a_write_is_tried_again_a_few_times(stubbed):
    table, stub = stubbed
    stub.add_client_error("update_item", "TransactionConflictException")
    stub.add_response("update_item", {"Attributes": {"lease": {"S": "mine"}}})
    assert table.updated(KEY, "SET lease = :lease", lease="mine") == {"lease": "mine"}

    for _ in range(4):
        reasons = {"CancellationReasons": [{"Code": "None"}, {"Code": "TransactionConflict"}]}
        stub.add_client_error("transact_write_items", "TransactionCanceledException", modeled_fields=reasons)
    with pytest.raises(StoreUnavailable):
        table.transact([table.deleting(KEY)])
