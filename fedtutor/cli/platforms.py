"""`fedtutor site lti` and `fedtutor site follow`."""

import os
import sys
import time
from contextlib import closing
from typing import TYPE_CHECKING, Annotated

import typer

from fedtutor.cli import options
from fedtutor_common.errors import InputError

if TYPE_CHECKING:
    from fedtutor_client.web.platforms import Platforms

PASSWORD_VARIABLE = "FEDTUTOR_STORE_PASSWORD"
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
            "statements do), email, user-id or sourced-id."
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
    remove: Remove = False,
    folder: options.SiteFolder = options.SITE_FOLDER,
) -> None:
    """Let a platform's teachers and learners sign in by LTI 1.3.

    It prints what the platform's administrator must enter. Run it again to change any option.
    """
    from fedtutor_client.folder import SiteHome
    from fedtutor_client.web.platforms import Platforms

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
            _register(platforms, name, given, courses or [])


def _register(
    platforms: "Platforms", name: str, given: dict[str, object], courses: list[str]
) -> None:
    from fedtutor_client.web.lti import KEYS_PATH, LAUNCH_PATH, LOGIN_PATH
    from fedtutor_client.web.platforms import Registration, Tool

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
    print(
        "The platform's administrator adds an LTI 1.3 tool with these:\n"
        f"  Tool (launch) URL    {address}{LAUNCH_PATH}\n"
        f"  Redirection URI      {address}{LAUNCH_PATH}\n"
        f"  Initiate login URL   {address}{LOGIN_PATH}\n"
        f"  Public keyset URL    {address}{KEYS_PATH}\n"
        "  Services             Names and Role Provisioning\n"
        "  Privacy              Share names, and e-mail addresses if those are the students' ids"
    )
    if missing:
        print(f"The platform then shows the rest. Run this again with {', '.join(missing)}.")
    else:
        print(f"'{name}' is registered. A running server takes it up at once.")


def follow(
    name: Name = None,
    endpoint: Annotated[
        str | None, typer.Argument(help="The store's xAPI address, which /statements follows.")
    ] = None,
    user: Annotated[str | None, typer.Option(help="The user or key that may read it.")] = None,
    remove: Remove = False,
    folder: options.SiteFolder = options.SITE_FOLDER,
) -> None:
    """Have `site serve` take the answers in an xAPI record store, from its start and from now on.

    The password is asked for, or taken from FEDTUTOR_STORE_PASSWORD.
    """
    if (bool(endpoint), bool(user)) != (bool(name) and not remove,) * 2 or (remove and not name):
        raise InputError("Give a NAME, with either an ENDPOINT and --user, or --remove.")
    from fedtutor_client.answers.journal import Journal
    from fedtutor_client.folder import SiteHome
    from fedtutor_client.web import following
    from fedtutor_client.web.platforms import Platforms, RecordStore

    with closing(Platforms(SiteHome(folder).folder)) as platforms:
        if not name:
            with closing(Journal(folder)) as journal:
                for each, store in platforms.stores().items():
                    print(f"{each}: {store.endpoint}, {following.Cursor.of(journal, each, store)}")
            if not platforms.stores():
                typer.echo("No record stores yet. Give a NAME, an ENDPOINT and --user.", err=True)
        elif endpoint:
            settings = {"endpoint": endpoint.rstrip("/").removesuffix("/statements"), "user": user}
            store = RecordStore.checked(settings | {"password": "", "added_at": time.time()}, name)
            store = store.model_copy(update={"password": _password()})
            with following.connect(store) as client:
                try:
                    following.fetch(client, following.first_page(store))
                except following.StoreFailed as error:
                    raise InputError(f"Cannot follow {store.endpoint}. {error}") from None
            platforms.follow(name, store)
            print(f"'{name}' can be read. `fedtutor site serve` follows it from its start.")
        else:
            platforms.unfollow(name)


def _password() -> str:
    """Never an option, since other users of a machine can list its commands."""
    if password := os.environ.get(PASSWORD_VARIABLE):
        return password
    if not sys.stdin.isatty():
        raise InputError(f"Put the store's password in {PASSWORD_VARIABLE}.")
    return str(typer.prompt("The store's password", hide_input=True))
