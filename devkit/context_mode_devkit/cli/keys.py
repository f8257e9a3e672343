"""`context-mode keys`"""

from datetime import UTC, datetime
from typing import Annotated, Any

import typer

from context_mode.config.fields import choices
from context_mode.config.live import checked, document_of
from context_mode.settings import Settings
from context_mode.store.configs import Configs
from context_mode.store.keys import ApiKey, Keys
from context_mode_devkit.cli.output import CommandError, JsonOption, print_json, print_table, say
from context_mode_devkit.cli.target import EnvOption, Target, find_target

app = typer.Typer(help="Make, list and revoke API keys.", no_args_is_help=True, rich_markup_mode=None)


@app.command()
def create(
    tenant: Annotated[str, typer.Option(metavar="NAME", help="Whose sessions the key reaches, such as acme.")],
    profile: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A profile that the key may use. Repeat it for more. Default: all."),
    ] = None,
    require_user: Annotated[bool, typer.Option("--require-user", help="Refuse requests without X-User-Id.")] = False,
    daily_tokens: Annotated[int, typer.Option(metavar="N", help="The key's daily quota. 0 is none.")] = 0,
    user_daily_tokens: Annotated[int, typer.Option(metavar="N", help="Each end user's daily quota. 0 is none.")] = 0,
    name: Annotated[str, typer.Option(metavar="TEXT", help="A label for `keys list`.")] = "",
    env: EnvOption = None,
    as_json: JsonOption = False,
) -> None:
    """Make a key, and print it once.

    Only the key goes to standard output, so KEY=$(context-mode keys create --tenant acme) works.
    """
    target = find_target(env)
    profiles = [each.strip() for listed in profile for each in listed.split(",")] if profile else None
    if profiles:
        _check_profiles(target, profiles)
    key = Keys(target.table()).create(
        tenant,
        profiles=profiles,
        require_user=require_user,
        daily_tokens=daily_tokens,
        user_daily_tokens=user_daily_tokens,
        name=name,
    )
    if as_json:
        print_json({"id": key.id, "key": key.secret, "tenant": tenant, "url": target.url})
    else:
        say(f"Made {key.id} for the tenant {tenant}. Save the key now: it cannot be shown again.", err=True)
        say(key.secret)


@app.command("list")
def list_keys(env: EnvOption = None, as_json: JsonOption = False) -> None:
    """List the keys and their rights, oldest first."""
    keys = Keys(find_target(env).table()).list()
    if as_json:
        print_json([_as_json(key) for key in keys])
    elif keys:
        print_table(("ID", "TENANT", "NAME", "CREATED", "STATUS", "LIMITS"), map(_as_row, keys))
    else:
        say("There are no keys. Make one with `context-mode keys create --tenant NAME`.")


@app.command()
def revoke(
    key: Annotated[str, typer.Argument(metavar="ID", help="The key's id, or the key itself.")],
    env: EnvOption = None,
    as_json: JsonOption = False,
) -> None:
    """Stop a key from working. Its tenant's sessions stay."""
    revoked = Keys(find_target(env).table()).revoke(key.strip())
    if as_json:
        print_json(_as_json(revoked))
    else:
        say(f"Revoked {revoked.id}. It stops working within 30 seconds.")


def _check_profiles(target: Target, profiles: list[str]) -> None:
    stack = Settings(target.environment())
    known = checked(document_of(Configs(target.table()).current(), stack), stack).profiles
    for profile in profiles:
        if profile not in known:
            raise CommandError(f"The config has no profile {profile!r}. {choices(profile, known)}")


def _as_json(key: ApiKey) -> dict[str, Any]:
    grant = key.grant
    return {
        "id": key.id,
        "tenant": grant.tenant,
        "name": key.name,
        "profiles": grant.profiles,
        "require_user": grant.require_user,
        "daily_tokens": grant.daily_tokens,
        "user_daily_tokens": grant.user_daily_tokens,
        "created_at": key.created_at,
        "revoked_at": key.revoked_at or None,
    }


def _as_row(key: ApiKey) -> tuple[object, ...]:
    grant = key.grant
    limits = {
        f"profiles {', '.join(grant.profiles or ['none'])}": grant.profiles is not None,
        "needs a user": grant.require_user,
        f"{grant.daily_tokens:,} tokens a day": grant.daily_tokens,
        f"{grant.user_daily_tokens:,} tokens a day for each user": grant.user_daily_tokens,
    }
    return (
        key.id,
        grant.tenant,
        key.name or "-",
        datetime.fromtimestamp(key.created_at, UTC).date(),
        "revoked" if key.revoked_at else "active",
        "; ".join(limit for limit, applies in limits.items() if applies) or "none",
    )
