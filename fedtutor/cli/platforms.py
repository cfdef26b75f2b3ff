"""`fedtutor site lti` and `fedtutor site follow`."""

import json
import os
import sys
import time
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedtutor.cli import options
from fedtutor_common.errors import InputError

if TYPE_CHECKING:
    from fedtutor_client.platforms.registry import Platforms

PASSWORD_VARIABLE = "FEDTUTOR_STORE_PASSWORD"
TOKEN_VARIABLE = "FEDTUTOR_MOODLE_TOKEN"
_FROM_PLATFORM = {
    "issuer": "--issuer",
    "client_id": "--client-id",
    "deployments": "--deployment",
    "login_url": "--login-url",
    "token_url": "--token-url",
    "keys_url": "--keys-url",
}

Name = Annotated[str | None, typer.Argument(help="A name of your choice. Without it, list them.")]
Remove = Annotated[bool, typer.Option("--remove", help="Remove the one of this name.")]


def lti(
    name: Name = None,
    address: Annotated[
        str | None, typer.Option(help="Of `site serve`, as teachers' browsers reach it.")
    ] = None,
    issuer: Annotated[str | None, typer.Option(help="The platform's id.")] = None,
    client_id: Annotated[str | None, typer.Option(help="The id that it gave fedtutor.")] = None,
    deployments: Annotated[
        list[str] | None, typer.Option("--deployment", help="A deployment's id. Repeat for more.")
    ] = None,
    login_url: Annotated[str | None, typer.Option(help="Its authentication request URL.")] = None,
    token_url: Annotated[str | None, typer.Option(help="Its access token URL.")] = None,
    keys_url: Annotated[str | None, typer.Option(help="Its public keyset URL.")] = None,
    origins: Annotated[
        list[str] | None,
        typer.Option("--origin", help="A further address at which the platform runs."),
    ] = None,
    student_id: Annotated[
        str | None,
        typer.Option(
            help="What the school's answers name a student by: account (the default; as xAPI "
            "statements do), email, user-id, sourced-id, or custom for the parameter student_id."
        ),
    ] = None,
    courses: Annotated[
        list[str] | None,
        typer.Option(
            "--course",
            metavar="ID=CLASS",
            help="Show this class to the course's teachers, in place of the platform's roster. "
            "ID= undoes it.",
        ),
    ] = None,
    canvas: Annotated[
        bool, typer.Option("--canvas", help="Print the JSON that Canvas takes for an LTI key.")
    ] = False,
    remove: Remove = False,
    folder: options.SiteFolder = options.SITE_FOLDER,
) -> None:
    """Let a platform's teachers and learners sign in by LTI 1.3.

    It prints what the platform's administrator must enter. Run it again to change any option.
    """
    from fedtutor_client.folder import SiteHome
    from fedtutor_client.platforms.registry import Platforms

    given: dict[str, object] = {
        "address": address,
        "issuer": issuer,
        "client_id": client_id,
        "deployments": deployments,
        "login_url": login_url,
        "token_url": token_url,
        "keys_url": keys_url,
        "origins": origins,
        "student_id": student_id,
    }
    given = {key: value for key, value in given.items() if value}
    if (not name and (given or courses or remove)) or (remove and (given or courses)):
        raise InputError("Give a NAME, with either the platform's options or --remove.")
    with closing(Platforms(SiteHome(folder).folder)) as platforms:
        if not name:
            for each, known in platforms.registrations().items():
                print(f"{each}: {known.issuer}, client {known.client_id}, by {known.student_id}")
                for course, room in known.courses.items():
                    print(f"  course {course}: class {room}")
            if not platforms.registrations():
                typer.echo("No platforms yet. Give a NAME and --address to add one.", err=True)
        elif remove:
            platforms.unregister(name)
        else:
            before = platforms.registrations().get(name)
            _register(platforms, name, given, courses or [], canvas=canvas)
            if before and student_id not in (None, before.student_id):
                _retract(folder, before.source, "id")


def _register(
    platforms: "Platforms", name: str, given: dict[str, object], courses: list[str], *, canvas: bool
) -> None:
    from fedtutor_client.platforms.lti import settings as to_enter
    from fedtutor_client.platforms.registry import Registration, Tool

    before = platforms.registrations().get(name)
    settings = (before.model_dump() if before else {}) | given
    if "address" not in settings:
        raise InputError("Give --address, at which browsers reach `fedtutor site serve`.")
    if any("=" not in each for each in courses):
        raise InputError("Give --course as ID=CLASS.")
    classes = (before.courses if before else {}) | dict(each.rsplit("=", 1) for each in courses)
    settings["courses"] = {course: room for course, room in classes.items() if room}
    address = Tool.checked({"address": settings["address"]}, name).address
    missing = [option for key, option in _FROM_PLATFORM.items() if key not in settings]
    if not missing:
        platforms.register(name, Registration.checked(settings, name))
    elif courses or given.keys() != {"address"}:
        raise InputError(f"Nothing was registered; give {', '.join(missing)} as well.")
    public_key = platforms.signing_key()[1]
    if canvas:
        print(json.dumps(to_enter.for_canvas(address, public_key), indent=2))
    elif missing or (given.keys() <= {"address"} and not courses):
        print(to_enter.as_text(address, public_key))
    if missing:
        rest = f"The platform then shows the rest. Run this again with {', '.join(missing)}."
        typer.echo(rest, err=canvas)
    else:
        typer.echo(f"'{name}' is registered. A running server takes it up at once.", err=canvas)


def follow(
    name: Name = None,
    address: Annotated[
        str | None,
        typer.Argument(help="Moodle's address, or the xAPI address of a record store."),
    ] = None,
    moodle: Annotated[
        bool, typer.Option("--moodle", help="Read a Moodle through its web services.")
    ] = False,
    student_id: Annotated[
        str | None,
        typer.Option(
            help="With --moodle: what the school's exports and roster name a student by. It is "
            "email (the default), username, or sourced-id for the ID number."
        ),
    ] = None,
    user: Annotated[str | None, typer.Option(help="The user or key that may read a store.")] = None,
    remove: Remove = False,
    folder: options.SiteFolder = options.SITE_FOLDER,
) -> None:
    """Have `site serve` take the answers in a Moodle or an xAPI record store, past and future.

    It asks for Moodle's token or the store's password, unless that is in FEDTUTOR_MOODLE_TOKEN or
    FEDTUTOR_STORE_PASSWORD.
    """
    ways = moodle + bool(user)
    if ways + remove != bool(name) or bool(address) != ways or (student_id and not moodle):
        raise InputError("Give a NAME with an ADDRESS and --moodle or --user, or with --remove.")
    from fedtutor_client.answers.journal import Journal
    from fedtutor_client.folder import SiteHome
    from fedtutor_client.platforms.connection import PlatformFailed
    from fedtutor_client.platforms.following import status
    from fedtutor_client.platforms.registry import Moodle, Platforms

    with closing(Platforms(SiteHome(folder).folder)) as platforms:
        followed = platforms.followed()
        if not name:
            with closing(Journal(folder)) as journal:
                for each, source in followed.items():
                    print("{}: {}, {}. {}".format(each, *status(journal, each, source)).strip())
            if not followed:
                typer.echo("No platforms yet. Give a NAME, an ADDRESS and --moodle.", err=True)
        elif address:
            try:
                if user:
                    _follow_store(platforms, name, address, user)
                else:
                    _follow_moodle(platforms, name, address, student_id, folder)
            except PlatformFailed as error:
                raise InputError(f"Cannot follow {address}. {error}") from None
        else:
            platforms.unfollow(name)
            if isinstance(source := followed[name], Moodle):
                _retract(folder, source.address, "class")


def _follow_moodle(
    platforms: "Platforms", name: str, address: str, student_id: str | None, folder: Path
) -> None:
    from fedtutor_client.platforms.moodle.token_check import check_moodle_token
    from fedtutor_client.platforms.registry import Moodle

    before = platforms.followed().get(name)
    was = before.student_id if isinstance(before, Moodle) else None
    settings = {"address": address, "student_id": student_id or was or "email"}
    moodle = Moodle.checked(settings | {"token": "", "added_at": time.time()}, name)
    moodle = moodle.model_copy(update={"token": _secret("Moodle's token", TOKEN_VARIABLE).strip()})
    seen = check_moodle_token(moodle)
    platforms.follow(name, moodle)
    if was not in (None, moodle.student_id):
        _retract(folder, moodle.address, "id")
    print(f"'{name}' shows {seen}. `fedtutor site serve` reads their past, and then keeps up.")


def _follow_store(platforms: "Platforms", name: str, endpoint: str, user: str) -> None:
    from fedtutor_client.platforms import record_store
    from fedtutor_client.platforms.registry import RecordStore

    settings = {"endpoint": endpoint.rstrip("/").removesuffix("/statements"), "user": user}
    store = RecordStore.checked(settings | {"password": "", "added_at": time.time()}, name)
    store = store.model_copy(
        update={"password": _secret("The store's password", PASSWORD_VARIABLE)}
    )
    with closing(record_store.connect(store)) as connection:
        record_store.fetch(connection, record_store.first_page(store))
    platforms.follow(name, store)
    print(f"'{name}' can be read. `fedtutor site serve` follows it from its start.")


def _retract(folder: Path, source: str, field: str) -> None:
    """Forget what a platform has said of its students' ids, or of their classes."""
    from fedtutor_client.answers.journal import Journal
    from fedtutor_client.answers.rows import Entries

    with closing(Journal(folder)) as journal:
        said = [each for each in journal.rosters() if (each.source, each.field) == (source, field)]
        journal.write(Entries(retracted=said))


def _secret(what: str, variable: str) -> str:
    """Never an option, since other users of a machine can list its commands."""
    if secret := os.environ.get(variable):
        return secret
    if not sys.stdin.isatty():
        raise InputError(f"{what} is needed; put it in {variable}.")
    return str(typer.prompt(what, hide_input=True))
