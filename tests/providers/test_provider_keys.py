"""Providers' keys, by reference."""

import uuid

import pytest

from context_mode.core.errors import ModelMisconfigured
from context_mode.providers import client


@pytest.fixture(params=["ssm", "secretsmanager"])
def secret(request, aws_stack):
    """`secret(value)` stores or rotates a key, and returns its reference."""
    client, name, versions = aws_stack.client(request.param), f"/keys/{uuid.uuid4().hex}", []

    def store(value):
        if request.param == "ssm":
            client.put_parameter(Name=name, Value=value, Type="SecureString", Overwrite=True)
        elif versions:
            client.put_secret_value(SecretId=name, SecretString=value)
        else:
            client.create_secret(Name=name, SecretString=value)
        versions.append(value)
        return f"{request.param}:{name}"

    return store


def test_a_key_is_read_once_and_again_when_it_has_been_rotated(make_rig, model, aws_stack, provider, secret):
    rig = make_rig(provider, api_key=secret("first"))
    model.api_key = "first"
    rig.reply()
    rig.reply()
    model.api_key = "second"
    secret("second")
    rig.reply()
    assert [request.headers["authorization"] for request in model.requests] == (
        ["Bearer first"] * 3 + ["Bearer second"]
    )
    assert sum(call.operation in ("GetParameter", "GetSecretValue") for call in aws_stack.aws_calls) == 2


@pytest.mark.parametrize("saved", ["sk-1", "\ufeffsk-1\r\n", " sk-1 ", '{"OPENAI_API_KEY": "sk-1"}'])
def test_a_key_works_as_people_save_it(make_rig, model, saved):
    model.api_key = "sk-1"
    assert make_rig("openai", api_key="env:KEY", environ={"KEY": saved}).reply().finish == "stop"


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        ("", "empty"),
        ("hunter2\nX-More: 1", "line break"),
        ("“hunter2”", "non-ASCII"),
        ('{"user": "a", "key": "hunter2"}', "JSON"),
        ('{"key": hunter2', "JSON"),
        ("hunter2", "does not accept"),
    ],
)
def test_a_bad_key_is_explained_and_never_shown(make_rig, model, provider, saved, cause):
    model.api_key = "right"
    rig = make_rig(provider, api_key="env:KEY", environ={"KEY": saved})
    with pytest.raises(ModelMisconfigured, match=cause) as raised:
        rig.reply()
    assert "hunter2" not in f"{raised.value} {raised.value.__cause__} {rig.trace.fields}"
    assert len(model.requests) == (saved == "hunter2")


def test_a_missing_secret_is_a_set_up_error(make_rig, secret):
    with pytest.raises(ModelMisconfigured, match="does not exist"):
        make_rig("openai", api_key=secret("key") + "-missing").reply()


def test_the_last_key_serves_while_its_store_is_down(make_rig, model, aws_stack, monkeypatch):
    monkeypatch.setattr(client, "KEY_KEPT_SECONDS", 0)
    aws_stack.client("ssm").put_parameter(Name="/keys/kept", Value="key", Type="String")
    model.api_key = "key"
    rig = make_rig("openai", api_key="ssm:/keys/kept")
    rig.reply()
    failed = []
    aws_stack.aws_fault = lambda call: failed.append(call.operation) or "fail"
    assert rig.reply().finish == "stop"
    assert "GetParameter" in failed
