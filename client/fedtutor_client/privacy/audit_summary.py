"""The audit log, sorted into a few kinds of thing that anyone can understand."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from fedtutor_client.privacy.audit import AuditEntry
from fedtutor_common.protocol.run_names import SYNC_PREFIX
from fedtutor_common.protocol.syncs import GAIN

CONTENT_DESCRIPTIONS = {
    "learning": "Changes to the model, learned from students' answers",
    "counts": "Counts of answers by question and topic",
    "scores": "Totals of how well the model predicts",
    "groups": "The same totals for each group of students",
    "common": "Marks that find the questions that schools have in common",
    "ids": "Codes of questions, and names of topics",
    "own scores": "This school's own score, and its number of test students",
    "assignments": "Names of assignments",
    "codes": "Status notes, such as “takes part”, “in use” or seconds of work",
    "other": "Keys for masking, and other technical messages",
}
_SUMS = {
    "count": "counts",
    "census": "counts",
    "sync": "counts",
    "headcount": "counts",
    "ids": "common",
}


@dataclass
class SentOfKind:
    """All that left of one kind."""

    first: float
    last: float
    protections: Counter[str] = field(default_factory=Counter)
    """How many times it left under each, as the log names them."""


@dataclass
class AuditSummary:
    messages: int = 0
    bytes: int = 0
    kinds: dict[str, SentOfKind] = field(default_factory=dict)
    """By the keys of `CONTENT_DESCRIPTIONS`. One message may hold several kinds."""
    recipients: set[str] = field(default_factory=set)
    peers: set[str] = field(default_factory=set)
    runs: set[str] = field(default_factory=set)
    """Those to which the school added something, like `syncs`."""
    syncs: set[str] = field(default_factory=set)
    budget: tuple[float, float] | None = None
    """Epsilon spent over all runs, and its limit, as last reported."""


def summarise_audit(entries: Iterable[AuditEntry]) -> AuditSummary:
    """`entries` come oldest first."""
    left = AuditSummary()
    for entry in entries:
        left.messages += 1
        left.bytes += entry.bytes
        left.recipients.add(entry.to)
        left.peers.update(entry.peers)
        if entry.kind == "part" and entry.run:
            (left.syncs if entry.run.startswith(SYNC_PREFIX) else left.runs).add(entry.run)
        if (report := entry.figures) and report.epsilon_spent is not None and report.epsilon_limit:
            left.budget = report.epsilon_spent, report.epsilon_limit
        for kind, protection in _contents(entry):
            sent = left.kinds.setdefault(kind, SentOfKind(entry.time, entry.time))
            sent.last = entry.time
            sent.protections[protection] += 1
    return left


def _contents(entry: AuditEntry) -> Iterator[tuple[str, str]]:
    if entry.kind == "part" and entry.subject.startswith("train"):
        # Short of a budget, the noise is on the scores that ride with an update, and not on it.
        yield "learning", entry.protection.removesuffix(", shared noise")
        yield "scores", entry.protection
    elif entry.kind == "part":
        yield _SUMS.get(entry.subject.partition("-")[0], "scores"), entry.protection
        if GAIN in entry.tensors:
            yield "scores", entry.protection
        if "groups" in entry.tensors and entry.protection.startswith("masked"):
            yield "groups", entry.protection
    elif entry.kind == "declaration" and not entry.subject.startswith("0 skill ids and 0 "):
        yield "ids", "unmasked"
    elif entry.protection == "a fixed code":
        yield "codes", "unmasked"
    elif entry.kind == "declaration" and "noised" in entry.protection:
        yield "counts", entry.protection  # The number of students, for sharing the noise.
    else:
        yield "other", "no student data"
    if report := entry.figures:
        parts = report.quality, *report.assignments.values()
        if any(part.all_attempts or part.first_attempts for part in parts):
            noise = ", shared noise" * entry.protection.endswith("shared noise")
            yield "own scores", f"unmasked{noise}"
        if report.assignments:
            yield "assignments", "unmasked"
        if report.seconds:
            yield "codes", "unmasked"
