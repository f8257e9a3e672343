"""Each check must fail on a stack that is broken in its way, and only that check."""

import json
from dataclasses import replace

import pytest

from context_mode.core.errors import StoreUnavailable
from context_mode.core.messages import Text
from context_mode.core.prompt.plan import plan
from context_mode.core.prompt.render import render
from context_mode.store.keys import Keys
from context_mode_devkit.cli.doctor.streaming import judge_arrivals
from context_mode_devkit.scripted import Fail, Say
from context_mode_devkit.stack.adapter import call_app
from tests.service.driver import stored_blobs
from tests.stack.calls import integration


@pytest.fixture
def failures(cli):
    def run(*arguments):
        result = cli("doctor", "--json", *arguments)
        verdicts = json.loads(result.stdout)
        failed = {each["check"]: each for each in verdicts if each["status"] == "fail"}
        assert len(verdicts) == 9
        assert result.exit_code == bool(failed)
        assert all(each["remedy"] for each in failed.values())
        return failed

    return run


@pytest.fixture
def stack(serve_stack, make_config):
    return serve_stack(make_config())


def assert_nothing_is_left(stack):
    stack.drain()
    assert [key.name for key in Keys(stack.table()).list()] == ["local"]
    table = stack.client("dynamodb").scan(TableName=stack.outputs["TableName"])["Items"]
    assert ({item["pk"]["S"] for item in table} - {"SERVICE"}, stored_blobs(stack)) == ({"KEYS"}, [])
    for queue in (url for name, url in stack.outputs.items() if name.endswith("DlqUrl")):
        assert "Messages" not in stack.client("sqs").receive_message(QueueUrl=queue)


@pytest.mark.parametrize(
    ("provider", "mode"),
    [("openai", "full"), ("bedrock", "window"), ("bedrock", "layered"), ("openai-responses", "adaptive")],
)
def test_a_sound_stack_passes_and_keeps_nothing(cli, serve_stack, make_config, model, provider, mode):
    config = make_config(provider, mode=mode, system_prompt="Be brief.", summary_model="light")
    config["models"]["light"] = model.model_config(provider, name="light")
    stack = serve_stack(config)
    result = cli("doctor")
    assert [line[:4] for line in result.stdout.splitlines()] == ["PASS"] * 9
    assert result.exit_code == 0
    assert any(request.model == "light" for request in model.requests) is (mode != "full")
    assert_nothing_is_left(stack)


def test_a_route_that_does_not_stream(serve_stack, make_config, failures, changed_template):
    template = changed_template({f"{integration('/v1/chat/completions')}.responseTransferMode": "BUFFERED"})
    serve_stack(make_config(), template=template)
    assert list(failures()) == ["streaming"]


@pytest.mark.parametrize(
    ("arrivals", "status"),
    [
        ([0.4, 0.5, 0.9], "pass"),
        ([20.0, 20.3], "pass"),
        ([0.02], "pass"),
        ([1.2], "fail"),
        ([1.2, 1.201, 1.23], "fail"),
    ],
)
def test_chunks_must_arrive_apart_unless_the_reply_is_too_quick_to_tell(arrivals, status):
    assert judge_arrivals(arrivals).status == status


def test_a_summary_model_that_is_refused(serve_stack, make_config, model, failures):
    config = make_config(summary_model="light")
    config["models"]["light"] = model.model_config("openai", name="light")
    stack = serve_stack(config)
    model.respond = lambda request: Fail("auth") if request.model == "light" else Say("OK")
    failed = failures()
    assert list(failed) == ["summary"]
    assert "The provider said: " in failed["summary"]["finding"]
    assert_nothing_is_left(stack)


def test_a_summarizer_that_never_runs(serve_stack, make_config, failures):
    serve_stack(make_config(), background=False)
    assert list(failures("--wait", 0)) == ["summary"]


@pytest.mark.parametrize(
    ("refusal", "remedy"),
    [("no_access", "Enable the model"), ("use_case_form", "use case form"), ("daily_tokens", "Service Quotas")],
)
def test_a_new_accounts_trouble_is_told_in_bedrocks_words_with_what_to_do(
    serve_stack, make_config, model, failures, refusal, remedy
):
    stack = serve_stack(make_config("bedrock"))
    model.respond = lambda request: Fail(refusal)
    failed = failures()
    assert list(failed) == ["upstream_body"]
    assert "The provider said: " in failed["upstream_body"]["finding"]
    assert remedy in failed["upstream_body"]["remedy"]
    assert_nothing_is_left(stack)


@pytest.mark.parametrize("rewrite", [str.lower, lambda id: ""], ids=["changed", "dropped"])
def test_a_proxy_that_rewrites_the_session_id(stack, failures, monkeypatch, rewrite):
    async def through_proxy(function, request, *rest):
        headers = [(name, rewrite(value) if name == "x-session-id" else value) for name, value in request.headers]
        await call_app(function, replace(request, headers=headers), *rest)

    monkeypatch.setattr("context_mode_devkit.stack.gateway.call_app", through_proxy)
    assert list(failures()) == ["session_id"]
    assert_nothing_is_left(stack)


def test_a_service_that_fails_on_an_empty_history(stack, failures, monkeypatch):
    def needs_history(history, *rest, **options):
        if not history.turns:
            raise StoreUnavailable("No history.")
        return plan(history, *rest, **options)

    monkeypatch.setattr("context_mode.service.context.plan", needs_history)
    assert list(failures()) == ["empty_history"]


def test_a_provider_that_refuses_the_key(stack, failures, model):
    model.respond = lambda request: Fail("auth")
    assert "key" in failures()["upstream_body"]["remedy"]


@pytest.mark.parametrize("strict", [True, False], ids=["strict provider", "lenient provider"])
def test_an_invalid_upstream_body(serve_stack, make_config, failures, monkeypatch, strict):
    if not strict:
        monkeypatch.setattr("context_mode_devkit.scripted.model.refusal", lambda *_, **__: None)
    config = make_config()
    config["models"]["main"]["extra_body"] = {"tool_choice": "auto"}
    serve_stack(config)
    failed = failures()
    assert list(failed) == ["upstream_body"]
    assert "tool_choice" in failed["upstream_body"]["finding"]


def break_prompts(monkeypatch, change):
    """Every prompt goes out changed, to a provider that takes anything."""

    def broken(*arguments, **options):
        sound = render(*arguments, **options)
        prompt = replace(sound.prompt, messages=tuple(change(sound.prompt.messages)), cache_after=())
        return sound._replace(prompt=prompt)

    monkeypatch.setattr("context_mode_devkit.scripted.model.refusal", lambda *_, **__: None)
    monkeypatch.setattr("context_mode.service.context.render", broken)


def test_roles_that_do_not_alternate(stack, failures, monkeypatch):
    break_prompts(monkeypatch, lambda messages: [each for each in messages if each.role == "user"])
    failed = failures()
    assert failed.keys() - {"upstream_body"} == {"roles"}
    assert "user, user" in failed["roles"]["finding"]


@pytest.mark.parametrize(
    "change",
    [
        lambda messages: messages[::-1],
        lambda messages: [*messages[:-1], replace(messages[-1], parts=messages[-1].parts * 2)],
        lambda messages: [replace(messages[-1], parts=(Text(messages[-1].text.splitlines()[-1]),))],
    ],
    ids=["first", "twice", "alone"],
)
def test_a_new_message_in_the_wrong_place(stack, failures, monkeypatch, change):
    break_prompts(monkeypatch, change)
    assert list(failures()) == ["placement"]


def test_a_model_that_may_outlast_its_function(serve_stack, make_config, failures):
    config = make_config()
    config["models"]["main"]["timeout_seconds"] = 600
    serve_stack(config)
    failed = failures()
    assert list(failed) == ["timeouts"]
    assert "models.main.timeout_seconds" in failed["timeouts"]["remedy"]


def test_a_function_that_may_outlast_the_gateway(serve_stack, make_config, failures, changed_template):
    template = changed_template({f"{integration('/v1/responses')}.timeoutInMillis": 29_000})
    serve_stack(make_config(), template=template)
    failed = failures()
    assert list(failed) == ["timeouts"]
    assert "timeoutInMillis" in failed["timeouts"]["remedy"]


def test_concurrency_must_cover_the_peak_and_its_summaries(serve_stack, make_config, failures):
    serve_stack(make_config(), parameters={"ChatConcurrency": 20, "SummarizerConcurrency": 4})
    assert failures("--peak", 16) == {}
    summaries_only = failures("--peak", 17)["concurrency"]["remedy"]
    assert "SummarizerConcurrency" in summaries_only
    assert "ChatConcurrency" not in summaries_only
    assert "ChatConcurrency to 21" in failures("--peak", 21)["concurrency"]["remedy"]


@pytest.mark.parametrize(("profile", "message"), [("absent", "There are: default"), ("stateless", "no history")])
def test_a_profile_that_cannot_be_checked_is_refused(cli, stack, profile, message):
    result = cli("doctor", "--profile", profile)
    assert result.exit_code == 1
    assert message in result.stderr
