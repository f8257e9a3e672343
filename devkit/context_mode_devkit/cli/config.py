"""`context-mode config`"""

import json
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any

import tomli_w
import typer

from context_mode.config import live
from context_mode.config.fields import ConfigError
from context_mode.config.models import ModelConfig
from context_mode.config.sources import parse_config, read_document
from context_mode.settings import Settings
from context_mode.store.configs import FIRST, Configs, Version
from context_mode_devkit.cli.output import CommandError, JsonOption, print_json, print_table, say
from context_mode_devkit.cli.presets import point_local_models
from context_mode_devkit.cli.target import EnvOption, find_target

app = typer.Typer(help="Push, show and roll back the live config.", no_args_is_help=True, rich_markup_mode=None)

_ExpectOption = Annotated[int | None, typer.Option(metavar="N", help="Change nothing unless the current version is N.")]


@app.command()
def push(
    file: Annotated[Path, typer.Argument(help="A TOML or JSON config.")],
    note: Annotated[str, typer.Option(metavar="TEXT", help="Why, for the history.")] = "",
    expect: _ExpectOption = None,
    env: EnvOption = None,
    as_json: JsonOption = False,
) -> None:
    """Check a config and make it the current one, whole."""
    document = read_document(file)
    parse_config(document)
    configs, stack = _open(env)
    before = configs.current()
    if env is None:
        document = _for_local_stack(document, stack)
    version = live.push(configs, stack, document, note=note, expect=expect)
    if as_json:
        print_json({**_as_json(version), "changed": version != before})
    elif version == before:
        say(f"Nothing changed: this is version {version.number}.")
    else:
        say(f"Pushed version {version.number}. It takes effect within 30 seconds.")


@app.command()
def show(
    version: Annotated[
        int | None, typer.Option(metavar="N", help="An earlier version. 0 is the stack's first config.")
    ] = None,
    history: Annotated[bool, typer.Option("--history", help="List the versions instead.")] = False,
    models: Annotated[bool, typer.Option("--models", help="List what each model takes, and by which source.")] = False,
    env: EnvOption = None,
    as_json: JsonOption = False,
) -> None:
    """Print the current config, as TOML that can be edited and pushed."""
    if history and version is not None:
        raise typer.BadParameter("Give --history or --version, not both.")
    configs, stack = _open(env)
    if history:
        _show_history(configs, as_json)
        return
    shown = configs.current() if version is None else configs.get(version)
    document = live.document_of(shown, stack)
    if models:
        _show_models(parse_config(document).models, as_json)
        return
    try:
        live.checked(document, stack)
    except ConfigError as error:
        say(f"Warning: the service cannot run version {shown.number}.\n{error}", err=True)
    if as_json:
        print_json({**_as_json(shown), "config": document})
        return
    try:
        text = tomli_w.dumps(document, multiline_strings=True)
    except (TypeError, AttributeError):
        raise CommandError("This config holds a null, which TOML cannot. Use --json.") from None
    say(f"# Version {shown.number}{shown.note and ': '}{shown.note}\n\n{text}", end="")


@app.command()
def rollback(
    to: Annotated[
        int | None, typer.Option(metavar="N", help="The version to restore. 0 is the stack's first config.")
    ] = None,
    expect: _ExpectOption = None,
    env: EnvOption = None,
    as_json: JsonOption = False,
) -> None:
    """Undo the last push. Repeat it to go further back."""
    version = live.rollback(*_open(env), to=to, expect=expect)
    if as_json:
        print_json(_as_json(version))
    else:
        say(f"Version {version.number} is a {version.note}. It takes effect within 30 seconds.")


def _open(env: str | None) -> tuple[Configs, Settings]:
    target = find_target(env)
    return Configs(target.table()), Settings(target.environment())


def _for_local_stack(document: Any, stack: Settings) -> Any:
    """`serve` loads embedded models, `env:` keys and AWS credentials only as it starts."""
    started = parse_config(live.document_of(FIRST, stack)).models.values()
    config = parse_config(document)
    urls = {model.name: model.base_url for model in started if model.provider == "openai"}
    for name, model in config.models.items():
        lacks = {
            "this embedded model": model.provider == "local" and model.name not in urls,
            "the variable that holds its key": any(
                reference.startswith("env:") and all(reference not in other.references.values() for other in started)
                for reference in model.references.values()
            ),
            "AWS credentials": _signs(model) and not any(map(_signs, started)),
        }
        if lacking := next(filter(lacks.get, lacks), None):
            raise CommandError(
                f"models.{name}: the local stack was started without {lacking}. "
                "Restart it with `context-mode serve --config FILE`."
            )
    if all(model.provider != "local" for model in config.models.values()):
        return document
    pointed = config.model_dump()
    point_local_models(pointed, lambda name: urls[name] or "")
    return pointed


def _signs(model: ModelConfig) -> bool:
    return model.provider == "bedrock" and model.base_url is None and model.api_key is None


def _show_models(models: dict[str, ModelConfig], as_json: bool) -> None:
    rows = [(name, key, *found) for name, model in models.items() for key, found in model.takes().items()]
    if as_json:
        print_json([dict(zip(("model", "key", "value", "source"), row, strict=True)) for row in rows])
    else:
        print_table(("MODEL", "KEY", "VALUE", "SOURCE"), ((name, key, json.dumps(v), by) for name, key, v, by in rows))


def _show_history(configs: Configs, as_json: bool) -> None:
    versions = list(configs.history())
    if as_json:
        print_json([_as_json(version) for version in versions])
    else:
        rows = (
            (
                each.number,
                f"{datetime.fromtimestamp(each.pushed, UTC):%F %T}" if each.pushed else "-",
                each.note,
            )
            for each in versions
        )
        print_table(("VERSION", "PUSHED (UTC)", "NOTE"), rows)


def _as_json(version: Version) -> dict[str, Any]:
    return {"version": version.number, "pushed_at": version.pushed or None, "note": version.note}
