"""The audit log, sorted into a few kinds of thing that anyone can understand."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from fedtutor_client.privacy.audit import AuditEntry, Noise, ProtectionLabel
from fedtutor_common.protocol.run_names import SYNC_PREFIX
from fedtutor_common.protocol.syncs import GAIN

CONTENT_DESCRIPTIONS = {
    "learning": "Changes to the model, learned from students' answers",
    "counts": "Counts of answers by question, topic and chosen option",
    "scores": "Totals of how well the model predicts",
    "groups": "The same totals for each group of students",
    "common": "Marks that find the questions that schools have in common",
    "ids": "Codes of questions, and names of topics",
    "own scores": "This school's own score, and its number of test students",
    "assignments": "Names of assignments",
    "codes": "Status notes, such as “takes part”, “in use” or seconds of work",
    "other": "Keys for masking, and other technical messages",
}
_CONTENT_OF_TASK = {
    "count": "counts",
    "census": "counts",
    "sync": "counts",
    "headcount": "counts",
    "sift": "common",
}
"""Any other task's sum has scores."""


@dataclass
class SentOfKind:
    """When one kind of content was first and last sent, and how it was protected."""

    first: float
    last: float
    protections: Counter[ProtectionLabel] = field(default_factory=Counter)
    """How many times it left under each protection."""


@dataclass
class AuditSummary:
    messages: int = 0
    bytes: int = 0
    kinds: dict[str, SentOfKind] = field(default_factory=dict)
    """By the keys of `CONTENT_DESCRIPTIONS`. One message may hold several kinds."""
    recipients: set[str] = field(default_factory=set)
    peers: set[str] = field(default_factory=set)
    runs: set[str] = field(default_factory=set)
    """The runs to whose sums the school added a part."""
    syncs: set[str] = field(default_factory=set)
    """The syncs to whose sums it did."""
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


def _contents(entry: AuditEntry) -> Iterator[tuple[str, ProtectionLabel]]:
    """Each kind of content in a message, with the protection that this content had."""
    label, unmasked = entry.protection, ProtectionLabel.UNMASKED
    if entry.task == "train":
        # The default noise is on the scores that are sent with an update, and not on the update.
        on_update = Noise.NONE if label.noise == Noise.DEFAULT else label.noise
        yield "learning", ProtectionLabel.of(masked=label.is_masked, noise=on_update)
        yield "scores", label
    elif entry.task:
        yield _CONTENT_OF_TASK.get(entry.task, "scores"), label
        if GAIN in entry.tensors:
            yield "scores", label
        if "groups" in entry.tensors and label.is_masked:
            yield "groups", label
    elif entry.ids:
        yield "ids", unmasked
    elif label == ProtectionLabel.FIXED_CODE:
        yield "codes", unmasked
    elif label == ProtectionLabel.UNMASKED_BUDGET_NOISE:
        yield "counts", label  # The number of students, which is declared for sharing the noise.
    else:
        yield "other", ProtectionLabel.NO_STUDENT_DATA

    if report := entry.figures:
        parts = report.quality, *report.assignments.values()
        if any(part.all_attempts or part.first_attempts for part in parts):
            is_noised = label.noise == Noise.DEFAULT
            yield "own scores", ProtectionLabel.UNMASKED_DEFAULT_NOISE if is_noised else unmasked
        if report.assignments:
            yield "assignments", unmasked
        if report.seconds:
            yield "codes", unmasked
