"""`site check`: all that must be right before a school can train."""

import time
from collections.abc import Generator, Iterator

from fedtutor_client.answers.training_data import load_attempts
from fedtutor_client.connection import agent, network
from fedtutor_client.connection.agent import LastGreeting
from fedtutor_client.connection.flower import HEARTBEAT_SECONDS, ClockOff, KeyRefused, Unreachable
from fedtutor_client.connection.network import CheckResult
from fedtutor_client.connection.sources_check import check_sources
from fedtutor_client.data.records import site_catalogue
from fedtutor_client.data.table import LOCAL_PREFIX
from fedtutor_client.folder import CONTACT_FILE, SiteHome, proxy_for
from fedtutor_client.privacy.policy import Policy
from fedtutor_client.privacy.sync_status import SyncStatus, doubted_answers
from fedtutor_client.training.run_notes import read_notes
from fedtutor_client.training.school_models import SchoolModels
from fedtutor_common.errors import Fault, InputError
from fedtutor_common.protocol.run_names import run_name
from fedtutor_common.protocol.transport import ALIVE_FILE, VERSION
from fedtutor_common.runtime.files import require_disk_space

MAX_CLOCK_ERROR_SECONDS = 60


def check(home: SiteHome) -> Iterator[CheckResult]:
    """The data is checked even when the coordinator cannot be reached."""
    try:
        require_disk_space(home.folder)
    except OSError as error:  # Every other check writes there too.
        detail = f"Nothing can be written to {home.folder} ({error.strerror})"
        yield CheckResult("disk", detail, "free some space, and check the folder's owner")
        return
    reachable = True
    for finding in network.probe(home.coordinator, proxy_for(home.config)):
        reachable = finding.remedy is None
        yield finding
    contact = (yield from _coordinator_checks(home)) if reachable else None
    try:
        Policy.load(home.folder)
        yield CheckResult("policy", "policy.toml is valid")
    except InputError as error:
        yield CheckResult("policy", str(error), "see docs/privacy.md")
    yield from _data(home, contact)
    yield from check_sources(home)
    yield _model(home)


def _coordinator_checks(home: SiteHome) -> Generator[CheckResult, None, LastGreeting | None]:
    try:
        contact = _contact(home)
    except ClockOff:
        yield _clock_off("Minutes")
        return None
    except KeyRefused:
        detail = "The coordinator refuses this site's key"
        remedy = "if it was revoked, ask for a new invitation; if it runs elsewhere too, stop that"
        yield CheckResult("approval", detail, remedy)
        return None
    except Unreachable as error:
        remedy = "let HTTP/2 pass any firewall or proxy on the way, and read the coordinator's log"
        yield CheckResult("connection", error.cause, remedy)
        return None
    greeting = contact.greeting
    error_seconds = abs(contact.seconds_ahead)
    if error_seconds > MAX_CLOCK_ERROR_SECONDS:
        yield _clock_off(f"{error_seconds:.0f} s")
    else:
        yield CheckResult("clock", f"Within {error_seconds + 1:.0f} s of the coordinator's")
    if greeting.version == VERSION:
        yield CheckResult("version", f"Both run fedtutor {VERSION}")
    else:
        detail = f"The coordinator runs fedtutor {greeting.version}, and this site {VERSION}"
        yield CheckResult("version", detail, f"install version {greeting.version} here")
    if greeting.state == "approved":
        yield CheckResult("approval", f"{home.name} is approved")
    else:
        remedy = f"ask the coordinator to approve it, and give the fingerprint {home.fingerprint}"
        yield CheckResult("approval", f"{home.name} is not approved yet", remedy)
    return contact


def _clock_off(by: str) -> CheckResult:
    return CheckResult("clock", f"{by} away from the coordinator's", "turn on time synchronisation")


def _contact(home: SiteHome) -> LastGreeting:
    try:
        with (
            agent.exclusively(home.folder, wait_seconds=0),
            agent.connected(
                home.coordinator, home.key, proxy_for(home.config), home.folder
            ) as connection,
        ):
            return agent.exchange_greetings(connection, home.key)
    except agent.Busy:
        return _agents_contact(home)


def _agents_contact(home: SiteHome) -> LastGreeting:
    """The greeting that the running agent stored. Only one process can be connected at a time."""
    alive = home.folder / ALIVE_FILE
    for _ in range(2 * HEARTBEAT_SECONDS):
        if alive.exists() and time.time() - alive.stat().st_mtime < HEARTBEAT_SECONDS:
            return LastGreeting.model_validate_json((home.folder / CONTACT_FILE).read_bytes())
        time.sleep(1)
    raise KeyRefused


def _data(home: SiteHome, contact: LastGreeting | None) -> Iterator[CheckResult]:
    try:
        attempts = load_attempts(home)
        home.load_split()
    except InputError as error:
        remedy = "mend the export, or `data` and `[read]` in site.toml"
        yield CheckResult("data", str(error), remedy)
        return
    if doubt := home.doubt:
        remedy = "mend the export or, if it is right, run `fedtutor site accept`"
        remedy = "mend the export" if doubt.fault == Fault.BAD_DATA else remedy
        yield CheckResult("data", f"The export is set aside. {doubt.detail}", remedy)
        return
    if attempts.frame.empty:
        yield CheckResult(
            "data", "No answers yet; the school gets models, and trains once it has some"
        )
        return
    own = site_catalogue(attempts, home.name).skills.keys()
    yield CheckResult(
        "data",
        f"{len(attempts.frame):,} answers of {len(attempts.ids('student')):,} students on "
        f"{len(own):,} skills, and {sum(attempts.dropped.values()):,} rows dropped",
    )
    if doubted := doubted_answers(home.folder, attempts):
        yield CheckResult(
            "new answers",
            f"{doubted:,} stay at the school, since their outcomes look swapped or ids shuffled",
            "mend the export or, if it is right, run `fedtutor site accept`; the next sync checks "
            "them again",
        )
    if contact is None or contact.greeting.state != "approved":
        return
    standing = SyncStatus.of(home.folder, attempts)
    yield CheckResult("questions", standing.in_words())
    theirs = contact.greeting.skills
    shared = own & set(theirs)
    problems = {problem.removeprefix(LOCAL_PREFIX) for problem in attempts.ids("problem")}
    if not theirs:
        yield CheckResult(
            "skills", "The federation has not trained yet, so there is none to compare"
        )
    elif shared:
        detail = f"{len(shared):,} of this site's {len(own):,} are among the federation's"
        yield CheckResult("skills", f"{detail} {len(theirs):,}")
    elif mapped := problems.intersection(contact.greeting.problems):
        detail = f"The curriculum has {len(mapped):,} of this site's {len(problems):,} problems"
        yield CheckResult("skills", detail)
    else:
        yield CheckResult(
            "skills",
            f"None is among the federation's, which has {theirs[0]!r} where this site has "
            f"{next(iter(own))!r}",
            "map the questions to the federation's skills with the file that `data skills` writes",
        )


def _model(home: SiteHome) -> CheckResult:
    """Which model is in use. This check never fails, since it does not affect the next run."""
    kept, notes = SchoolModels(home.folder).kept(), list(read_notes(home.folder).values())
    in_use = next((each for each in kept if each.state == "in use"), None)
    facts = [f"That of run {in_use.name} is in use" if in_use else "None is in use yet"]
    if kept and kept[-1] != in_use:
        facts.append(f"that of run {kept[-1].name} is {kept[-1].state}")
    if notes and notes[-1].sat_out:
        facts.append(f"the school sat out run {run_name(notes[-1].run)}")
    more = " (see `fedtutor site models`)" * (len(facts) > 1)
    return CheckResult("model", ", and ".join(facts) + more)
