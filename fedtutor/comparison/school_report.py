"""`fedtutor site report`: what left a school, what joining gained it, and how its groups fared."""

import time
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from fedtutor.comparison import compare_at_school
from fedtutor.comparison.intervals import Row
from fedtutor.reporting.summary import STUDENTS_TO_TRUST_A_SCORE, note_on_data
from fedtutor_client.answers.training_data import load_attempts
from fedtutor_client.data.split import Role, Split
from fedtutor_client.data.table import Attempts
from fedtutor_client.folder import MODEL_FILE, SiteHome
from fedtutor_client.privacy.audit import AuditLog, Noise, ProtectionLabel
from fedtutor_client.privacy.audit_summary import (
    CONTENT_DESCRIPTIONS,
    AuditSummary,
    SentOfKind,
    summarise_audit,
)
from fedtutor_client.privacy.sync_status import SyncStatus
from fedtutor_client.scoring.groups import group_table, groups_in
from fedtutor_client.scoring.predictions import predict_held_out
from fedtutor_client.tutoring.classes.listed_students import students_listed_for_attention
from fedtutor_common.documents import fairness_words
from fedtutor_common.documents.document import Block, Document, ListBlock, TableBlock
from fedtutor_common.documents.phrases import count_of, join_names, long_date
from fedtutor_common.errors import InputError
from fedtutor_common.protocol.modelfile import ModelFile, ModelInfo
from fedtutor_common.scoring.fairness import GroupFigures, group_figures, groups_as_json

_NOISE_WORDS = {Noise.NONE: [], Noise.DEFAULT: ["blurred"], Noise.BUDGET: ["within the budget"]}
_MEANINGS = {
    "masked": "scrambled, so that the coordinator can read only the sum over several schools, "
    "and never this school's part.",
    "blurred": "small random amounts were added, to hide how any one answer went.",
    "within the budget": "enough was added at random to set a mathematical limit on what anyone "
    "can learn of one student.",
    "readable": "encrypted on its way, but the coordinator can read it and knows whose it is.",
}


@dataclass(frozen=True)
class SchoolReport:
    """Everything in it is computed at the school, and nothing is sent."""

    school: str
    made_at: float
    note: str
    left: AuditSummary
    model: ModelInfo | None
    gain: Row | str
    """The model in use beside one trained here alone, or why they cannot be compared."""
    groups: tuple[GroupFigures, ...]
    syncs: SyncStatus

    def document(self) -> Document:
        return Document(
            title=f"School report: {self.school}",
            origin=f"From this school's own records, on {long_date(self.made_at)}. {self.note}",
            summary=self._summary(),
            sections={
                "What this is": [
                    "Several schools train one model that predicts whether a student will answer "
                    "a question correctly, so that teachers can see who needs help. Each school "
                    "trains on its own computer, and a coordinator adds up their results. This "
                    "school's program writes down every message before it sends it."
                ],
                "What left the school": _what_left(self.left),
                "What joining gained the school": [*self._gain_in_use(), *self._gain()],
                "How groups of students fared": self._groups(),
                "What this report cannot show": [
                    "It does not show whether students learned more, only how well their answers "
                    "are predicted. It covers this program alone, and not the school's learning "
                    "platform. Masking and blurring rely on the coordinator following the rules, "
                    "and on few schools pooling what they know; only a privacy budget holds "
                    "without that. The command “fedtutor site audit” lists every single message."
                ],
            },
        )

    def as_json(self) -> dict[str, Any]:
        left, gain = self.left, self.gain
        return {
            "messages": left.messages,
            "bytes": left.bytes,
            "left": {kind: vars(sent) for kind, sent in left.kinds.items()},
            "gain": None
            if isinstance(gain, str)
            else {n: vars(e) for n, e in gain.estimates.items()},
            "gain_in_use": self.syncs.gain.as_json(),
            "questions": {"all": self.syncs.questions, "shared": self.syncs.shared},
            "groups": groups_as_json(self.groups),
        }

    def _summary(self) -> str:
        sent = "Nothing has left the school."
        if self.left.messages:
            syncs = f" and {count_of(len(self.left.syncs), 'sync')}" if self.left.syncs else ""
            sent = (
                f"The school took part in {count_of(len(self.left.runs), 'training run')}{syncs}. "
                "No student's name, id, list of answers or program left it."
            )
        fared = ""
        if any(group.differs for group in self.groups):
            fared = "The model does not serve all groups of students equally; see below."
        in_use = self.syncs.gain.total
        return f"{sent} {in_use.in_words() if in_use else _gain_in_words(self.gain)} {fared}"

    def _gain_in_use(self) -> list[Block]:
        history, shared = self.syncs.gain, self.syncs.in_words()
        if history.total is None:
            return [shared]
        rows = [
            [str(monday), f"{gain.share:.1%} ± {gain.margin:.1%}", f"{gain.alone.predictions:,}"]
            for monday, gain in history.weeks.items()
        ]
        headings = [("Week of", ""), ("Less error", "very likely (95%) within"), ("Answers", "")]
        return [
            f"{history.total.in_words()} Each new answer was predicted before it was seen: as "
            "teachers' pages did, and from this school's answers alone. " + shared,
            *([TableBlock(headings, rows)] if rows else []),
        ]

    def _gain(self) -> list[Block]:
        if isinstance(self.gain, str) or self.model is None:
            return [_gain_in_words(self.gain)]
        rows = []
        for arm, name in ("federated", "The shared model"), ("alone", "A model trained here alone"):
            found = self.gain.estimates[arm]
            assert found.auc is not None and found.interval
            rows.append([name, f"{found.auc:.1%}", " to ".join(f"{x:.1%}" for x in found.interval)])
        trained = (
            f", trained on {long_date(self.model.trained_at)}" if self.model.trained_at else ""
        )
        return [
            f"Teachers now use the model of run {self.model.name}{trained}. For this report, "
            "another was trained on this school's answers alone. Both were tested on the same "
            f"{self.gain.students:,} students, whose answers were kept out of training.",
            TableBlock([("", ""), ("Ranking score", ""), ("Very likely (95%) within", "")], rows),
            f"{_gain_in_words(self.gain)} {fairness_words.RANKING_SCORE}",
        ]

    def _groups(self) -> list[Block]:
        if not self.groups:
            cause = "the school's records name no groups" if self.model else "there is no model yet"
            return [f"This was not measured, as {cause}."]
        explained = fairness_words.RANKING_SCORE * isinstance(self.gain, str)
        pooled = "One school often has too few students to tell. The coordinator's model card can "
        return [
            *fairness_words.fairness_blocks(self.groups),
            explained,
            pooled + "add up all schools.",
        ]


def school_report(home: SiteHome, *, since: float = 0) -> SchoolReport:
    """It trains a model on the school's own answers. Only messages from `since` on are counted."""
    with closing(AuditLog(home.folder)) as audit_log:
        left = summarise_audit(entry for entry in audit_log.entries() if entry.time >= since)
    path, attempts = home.folder / MODEL_FILE, load_attempts(home)
    stored = ModelFile.load(path) if path.is_file() else None
    gain: Row | str = "The school has no model in use, so none can be compared with its own."
    groups: tuple[GroupFigures, ...] = ()
    if stored and attempts.frame.empty:
        gain = "The school has no answers yet, so it could not have trained a model alone."
    elif stored:
        gain, groups = _measured_gain(home), _own_groups(home, attempts, stored)
    note, model = note_on_data({home.name: attempts}), stored.info if stored else None
    syncs = SyncStatus.of(home.folder, attempts)
    return SchoolReport(home.name, time.time(), note, left, model, gain, groups, syncs)


def _measured_gain(home: SiteHome) -> Row | str:
    try:
        row = compare_at_school(home).estimates.overall
    except InputError as error:
        return f"The gain from joining could not be measured. {error}"
    if row.students < STUDENTS_TO_TRUST_A_SCORE or not all(
        e.interval for e in row.estimates.values()
    ):
        return "The school has too few students to tell what it gained by joining."
    return row


def _own_groups(home: SiteHome, attempts: Attempts, stored: ModelFile) -> tuple[GroupFigures, ...]:
    """On every student who does not train models, as a school has few to spare."""
    if not (names := groups_in([attempts])):
        return ()
    students = attempts.ids("student")
    roles = zip(students, home.load_split().of_students(students), strict=True)
    split = Split(fixed={s: Role.TRAIN if role == Role.TRAIN else Role.TEST for s, role in roles})
    scored = predict_held_out(home.name, attempts, stored, split)
    return group_figures(
        names, group_table(names, attempts, scored, stored, students_listed_for_attention)
    )


def _gain_in_words(row: Row | str) -> str:
    if isinstance(row, str):
        return row
    gain = row.estimates["gain"]
    assert gain.auc is not None and gain.interval
    low, high = gain.interval
    span = f"very likely between {100 * low:+.1f} and {100 * high:+.1f}"
    size = f"{100 * gain.auc:+.1f} points out of 100, {span}"
    if low <= 0 <= high:
        return (
            f"It is not clear that the shared model predicts better than the school's own ({size})."
        )
    how = "better" if low > 0 else "worse"
    return f"The shared model predicts {how} than one that the school could train alone ({size})."


def _what_left(left: AuditSummary) -> list[Block]:
    if not left.messages:
        return ["The log has no message."]
    size = f"{left.bytes / 1e6:,.1f} MB" if left.bytes >= 1e5 else f"{left.bytes:,} bytes"
    said = (
        f"The school sent {count_of(left.messages, 'message')} ({size}), all to the coordinator at "
        f"{join_names(sorted(left.recipients))}."
    )
    if left.peers:
        others = count_of(len(left.peers), "other school")
        said += f" Its totals were added to those of {others}: {join_names(sorted(left.peers))}."
    if left.budget:
        said += " Of its privacy budget (epsilon), it has spent {:.1f} of {:g}.".format(
            *left.budget
        )
    kinds = [
        (words, left.kinds[kind])
        for kind, words in CONTENT_DESCRIPTIONS.items()
        if kind in left.kinds
    ]
    used = {word for _, sent in kinds for label in sent.protections for word in _words_for(label)}
    meanings = [(f"{word.capitalize()}:", text) for word, text in _MEANINGS.items() if word in used]
    headings = [
        ("What", "one message may hold several"),
        ("When", ""),
        ("Protection", "and how many times"),
    ]
    return [
        said,
        TableBlock(headings, [[words, *_cells(sent)] for words, sent in kinds]),
        ListBlock(meanings),
    ]


def _words_for(label: ProtectionLabel) -> list[str]:
    if label == ProtectionLabel.NO_STUDENT_DATA:
        return ["holds nothing about students"]
    return ["masked" if label.is_masked else "readable", *_NOISE_WORDS[label.noise]]


def _cells(sent: SentOfKind) -> list[str]:
    days = (time.strftime("%d\xa0%b\xa0%Y", time.localtime(t)) for t in (sent.first, sent.last))
    protections = (
        " and ".join(_words_for(label)) + f"\xa0({times:,})"
        for label, times in sent.protections.most_common()
    )
    when = " to ".join(dict.fromkeys(one.lstrip("0") for one in days))
    return [when, "; ".join(protections).capitalize()]
