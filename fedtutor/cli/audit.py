"""`fedtutor site audit`: what has left this school."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import TYPE_CHECKING, Annotated

import typer

from fedtutor.cli import options

if TYPE_CHECKING:
    from fedtutor_client.privacy.audit import AuditEntry
    from fedtutor_common.protocol.messages import SiteReport, SiteScore

_KINDS = {
    "sync opened": "the start of a sync:",
    "published": "a receipt for",
    "declaration": "catalogue",
    "keys": "public keys for a masked sum",
    "shares": "encrypted key shares for",
    "part": "part of",
    "recovered": "key shares for schools that dropped out of",
    "revealed": "key shares to unmask",
    "news": "news for the timetable:",
    "screened": "check of the data:",
    "receipt": "receipt for the model:",
}


def audit(
    folder: options.SiteFolder = options.SITE_FOLDER,
    run: Annotated[str | None, typer.Option(help="Only the messages of this run.")] = None,
    json: options.Json = False,
) -> None:
    """Show each message that this school has sent, and under which protection."""
    from fedtutor_client.folder import AUDIT_FILE, SiteHome
    from fedtutor_client.privacy.audit import AuditLog
    from fedtutor_common.errors import InputError
    from fedtutor_common.protocol.run_names import SYNC_PREFIX, run_name

    if not (folder / AUDIT_FILE).exists():
        SiteHome(folder)  # A folder that is no site's must not pass for one that sent nothing.
    with closing(AuditLog(folder)) as audit_log:
        everything = list(audit_log.entries())
    entries = [entry for entry in everything if run in (None, entry.run, run_name(entry.run or ""))]
    if run and not entries:
        runs = (e.run for e in everything if e.run and not e.run.startswith(SYNC_PREFIX))
        known = ", ".join(dict.fromkeys(map(run_name, runs))) or "none"
        raise InputError(f"This school sent nothing for run {run!r}; its runs are: {known}.")
    if json:
        options.print_json({"messages": [entry.model_dump(mode="json") for entry in entries]})
        return
    for entry in entries:
        print(*_describe(entry), sep="\n    ")
    print("", "`fedtutor site report` says the same in plain words.", sep="\n")
    print(*_summarise(entries, everything), sep="\n")


def _describe(entry: "AuditEntry") -> Iterator[str]:
    from fedtutor_common.protocol.run_names import SYNC_PREFIX, run_name

    when = time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(entry.time))
    what = f"{_KINDS.get(entry.kind, entry.kind)} {entry.subject}".strip(": ")
    kind = "sync" if (entry.run or "").startswith(SYNC_PREFIX) else "run"
    run = f", {kind} {run_name(entry.run.removeprefix(SYNC_PREFIX))}" if entry.run else ""
    yield f"{when} to {entry.to}{run}: {what} ({entry.bytes:,} bytes; {_protection(entry)})"
    if entry.tensors:
        shapes = (f"{name}{list(shape) or ''}" for name, shape in entry.tensors.items())
        yield f"tensors: {' '.join(shapes)}"
    if entry.figures:
        yield from (f"in the clear: {line}" for line in _figures(entry.figures))
    if entry.peers:
        yield f"with: {', '.join(entry.peers)}"


def _protection(entry: "AuditEntry") -> str:
    """The stored label would suggest that a model's update has the default noise too."""
    from fedtutor_client.privacy.audit import Noise, ProtectionLabel

    label = entry.protection
    if label.noise != Noise.DEFAULT:
        return label
    return f"{ProtectionLabel.of(masked=label.is_masked)}, noise on counts and scores"


def _figures(report: "SiteReport") -> Iterator[str]:
    if report.epsilon_spent is not None:
        yield f"epsilon {report.epsilon_spent:.2f} spent of {report.epsilon_limit:g}"
        return
    yield f"{report.seconds:.2f} seconds of work"
    if report.personalised is not None:
        yield f"uses a personalised model: {'yes' if report.personalised else 'no'}"
    groups = {"overall": report.quality} | {repr(n): g for n, g in report.assignments.items()}
    for name, group in groups.items():
        if group.all_attempts or name != "overall":
            yield f"{name}: {_figure(group.all_attempts)}"
        if group.first_attempts:
            yield f"{name}, first attempts: {_figure(group.first_attempts)}"


def _figure(figure: "SiteScore | None") -> str:
    if figure is None:
        return "withheld"
    values = figure.metrics.model_dump(exclude_none=True, exclude={"predictions"})
    metrics = ", ".join(f"{name} {value:.3f}" for name, value in values.items())
    return f"{figure.students} students, {figure.metrics.predictions} answers, {metrics}"


def _summarise(
    entries: Sequence["AuditEntry"], everything: Sequence["AuditEntry"]
) -> Iterator[str]:
    yield f"{len(entries):,} messages, {sum(entry.bytes for entry in entries):,} bytes."
    for protection, count in Counter(map(_protection, entries)).items():
        yield f"    {protection}: {count:,}"
    # A school whose key has changed is listed once for each key.
    for site, fingerprint in sorted({peer for entry in entries for peer in entry.peers.items()}):
        yield f"Masked with {site}, fingerprint {fingerprint}."
    for entry in reversed(everything):
        if entry.figures and entry.figures.epsilon_spent is not None:
            yield f"Over all runs: {next(_figures(entry.figures))}."
            break
