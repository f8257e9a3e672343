import time
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest

from context_mode.config import live
from context_mode.config.live import LiveConfig
from context_mode.config.sources import ConfigError
from context_mode.core.errors import ModelMisconfigured, NotFound, StoreUnavailable
from context_mode.service.wiring import Services
from context_mode.settings import Settings
from context_mode.store.configs import Configs, Version
from context_mode.store.service_state import ServiceState


class Service:
    """A local stack's table, and instances that read it on every request."""

    def __init__(self, stack, make_config):
        self.stack = stack
        self.make_config = make_config
        self.settings = Settings(stack.environment("chat"))
        self.configs = Configs(stack.table())

    def instance(self, settings=None):
        table = Services(self.settings).table
        return LiveConfig(settings or self.settings, ServiceState(table, refresh_seconds=0))

    def push(self, prompt, **options):
        return live.push(self.configs, self.settings, self.make_config(system_prompt=prompt), **options)

    def rollback(self, **options):
        return live.rollback(self.configs, self.settings, **options)


@pytest.fixture
def service(make_stack, make_config):
    return Service(make_stack(make_config(system_prompt="first"), background=False), make_config)


def in_effect(instance):
    resolved = instance.resolve("default", "session", 0)
    return resolved.version, resolved.policy.system_prompt


def test_an_unknown_profile_is_not_found(service):
    with pytest.raises(NotFound) as raised:
        service.instance().resolve("main", "session", 0)
    assert raised.value.code == "model.not_found"


def test_a_running_instance_has_a_push_within_30_seconds_and_reads_once_until_then(service, monkeypatch):
    instance, now = Services(service.settings).config, time.time()
    assert in_effect(instance) == (0, "first")
    service.push("second")
    assert in_effect(instance) == (0, "first")
    assert len(service.stack.aws_calls) == 1
    monkeypatch.setattr(time, "time", lambda: now + 30)
    assert in_effect(instance) == (1, "second")


def test_rollbacks_walk_back_to_the_first_config(service):
    instance = service.instance()
    for prompt in ("second", "third"):
        service.push(prompt)
    service.rollback()
    assert in_effect(instance) == (3, "second")
    service.rollback()
    assert in_effect(instance) == (4, "first")
    with pytest.raises(ConfigError, match="nothing to roll back"):
        service.rollback()
    service.rollback(to=2)
    assert in_effect(instance) == (5, "third")


def test_a_rollback_skips_what_was_already_rolled_back(service):
    service.push("good")
    service.push("bad")
    service.rollback()
    service.push("worse")
    service.rollback()
    assert in_effect(service.instance()) == (5, "good")


def test_a_refused_or_repeated_push_adds_no_version(service):
    service.push("second")
    assert service.push("second").number == 1
    with pytest.raises(ConfigError, match="system_prompt"):
        service.push(7)
    with pytest.raises(ConfigError, match="at version 1, not 0"):
        service.push("third", expect=0)
    assert [version.number for version in service.configs.history()] == [1, 0]


def test_pushes_at_once_are_each_stored_or_refused(service):
    start = Barrier(6)

    def push(prompt):
        start.wait()
        try:
            return service.push(prompt)
        except ConfigError:
            return None

    with ThreadPoolExecutor(6) as pool:
        accepted = sorted(filter(None, pool.map(push, "abcdef")), key=lambda version: -version.number)
    assert list(service.configs.history())[:-1] == accepted
    assert service.configs.current() == accepted[0]


def test_a_version_number_is_taken_once_but_its_own_retry_succeeds(service):
    version = service.push("second")
    service.configs.add(version)
    with pytest.raises(ConfigError, match="Someone else"):
        service.configs.add(Version(version.number, b"{}"))
    assert service.configs.current() == version


@pytest.mark.parametrize("body", [b"{not json", b"[]", b'{"from_a_later_release": true}', "text"])
def test_warm_and_cold_instances_run_the_last_good_version(service, body):
    warm = service.instance()
    service.push("second")
    assert in_effect(warm) == (1, "second")
    for number in (2, 3, 4):
        service.configs.add(Version(number, body, undo=number - 1))
    assert in_effect(warm) == in_effect(service.instance()) == (1, "second")
    with pytest.raises(ConfigError, match="Version 3 cannot be restored"):
        service.rollback()
    service.push("mended")
    assert in_effect(warm) == (5, "mended")


def test_a_current_version_damaged_by_hand_is_read_from_the_history(service):
    service.push("second")
    service.stack.table().put({"pk": "SERVICE", "sk": "config", "body": "oops"})
    assert in_effect(service.instance()) == (1, "second")


def test_with_the_store_down_a_warm_instance_carries_on_and_a_cold_one_does_not_guess(service):
    warm = service.instance()
    service.push("second")
    assert in_effect(warm) == (1, "second")
    service.stack.client("dynamodb").delete_table(TableName=service.stack.outputs["TableName"])
    assert in_effect(warm) == (1, "second")
    with pytest.raises(StoreUnavailable):
        in_effect(service.instance())


def test_a_region_without_a_default_model_is_a_setup_error_that_a_push_cures(service):
    instance = service.instance(Settings({"AWS_REGION": "sa-east-1"}))
    with pytest.raises(ModelMisconfigured, match="no default model in sa-east-1"):
        in_effect(instance)
    service.push("second")
    assert in_effect(instance) == (1, "second")


@pytest.mark.parametrize(
    ("change", "key"), [({"provider": "local"}, "provider"), ({"api_key": "env:OPENAI_API_KEY"}, "api_key")]
)
def test_a_deployment_refuses_what_works_only_locally(service, make_config, change, key):
    document = make_config()
    document["models"]["main"].update(change)
    with pytest.raises(ConfigError, match=f"models.main.{key}: .* only"):
        live.push(service.configs, Settings({"AWS_REGION": "us-east-1"}), document)
