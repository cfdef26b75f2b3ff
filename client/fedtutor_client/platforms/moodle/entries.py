"""Converts sittings that were read from Moodle into journal entries."""

import json
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from functools import partial
from typing import NamedTuple

from fedtutor_client.answers import intake
from fedtutor_client.answers.histories import Histories
from fedtutor_client.answers.moodle_duplicates import web_service_answer_id
from fedtutor_client.answers.rows import Entries, Label, Revision, Sitting
from fedtutor_client.answers.types import MOST_RESPONSE_CHARACTERS, Answer
from fedtutor_client.data.parsing import ids
from fedtutor_client.platforms.moodle.coderunner import SubmittedPrograms
from fedtutor_client.platforms.moodle.review import ReviewedQuestion


class SittingResult(NamedTuple):
    """The result of reading one sitting.

    `sitting.marks` still has the marks that Moodle gave before. If `answers` is None, those marks
    are kept. `wordings` has the question's text for each answer.
    """

    sitting: Sitting
    answers: Sequence[Answer] | None = None
    wordings: Sequence[str] = ()


def problem_id(quiz: str, question: ReviewedQuestion) -> str:
    """Return the problem id for a question in the quiz with the name `quiz`.

    The id is the same in every course, and at every school, that has this quiz and question.
    """
    return ids.hashed_text_id(f"{quiz}\n{question.identity}")


def sitting_answers(
    sitting: Sitting, quiz: str, topic: str, at: int, found: Sequence[ReviewedQuestion]
) -> SittingResult:
    """Convert a finished sitting's questions to answers.

    Args:
        sitting: The sitting, with its student set.
        quiz: The quiz's name, from which problem ids are derived.
        topic: The name that teachers see for the quiz. It becomes each answer's assignment.
        at: The Unix time at which the sitting was finished.
        found: The questions in the sitting's review.
    """
    marked = [each for each in found if each.mark is not None]
    answers, wordings = list[Answer](), list[str]()
    for each in marked:
        problem = problem_id(quiz, each)
        id = web_service_answer_id(sitting.source, sitting.id, each.slot, problem)
        common = partial(Answer, student=sitting.student, problem=problem, assignment=topic)
        _, code, error, earlier = each.programs or SubmittedPrograms(None, None, None, [])
        for step, time, program, score in earlier:
            moment = datetime.fromtimestamp(min(time or at, at), UTC)
            answers.append(common(id=f"{id}.{step}", score=score, time=moment, code=program))
        answers.append(
            common(
                id=id,
                score=each.mark,
                time=datetime.fromtimestamp(at, UTC),
                response=each.response[:MOST_RESPONSE_CHARACTERS],
                key=each.key[:MOST_RESPONSE_CHARACTERS],
                code=code,
                error=error,
                compiled=False if error else None,
            )
        )
        wordings += [each.wording] * (len(earlier) + 1)
    sitting = sitting._replace(state="read", unmarked=len(found) - len(marked))
    return SittingResult(sitting, answers, wordings)


def entries_for(read: Sequence[SittingResult], histories: Histories) -> Entries:
    """Return the journal entries for sittings that have been read.

    A mark is revised only if Moodle has changed it, so the school's own correction is kept until
    then. An answer that the school has deleted stays deleted.
    """
    journal = histories.journal
    erased = journal.erased({each.sitting.student for each in read})
    new, revisions, sittings, wordings = list[Answer](), [], [], dict[str, str]()
    for sitting, answers, texts in read:
        student, before = sitting.student, json.loads(sitting.marks)
        if student in erased:
            sittings.append(Sitting(sitting.source, sitting.id, sitting.quiz, "left out"))
            continue
        if answers is not None:
            marks = {answer.id: answer.score for answer in answers}
            stored = journal.marks(student, marks)
            for answer, text in zip(answers, texts, strict=True):
                if answer.id not in stored:
                    new.append(answer)
                    wordings.setdefault(answer.problem or "", text[: intake.MOST_LABEL_CHARACTERS])
                elif (revised := _revised(stored[answer.id], answer, before)) != stored[answer.id]:
                    revisions.append(revised)
            revisions += [Revision(student, id) for id in before if id not in marks]
            sitting = sitting._replace(marks=json.dumps(marks))
        sittings.append(sitting)
    known = histories.export.wordings
    labels = [
        Label("", problem, text) for problem, text in wordings.items() if problem not in known
    ]
    return Entries(
        intake.answer_entries(histories, new).answers, revisions, labels=labels, sittings=sittings
    )


def _revised(stored: Revision, answer: Answer, before: Mapping[str, float]) -> Revision:
    """Return `stored` with any change that Moodle has made to the mark or the key.

    `before` has the marks that Moodle gave for this sitting when it was last read.
    """
    if stored.correct is None and answer.id in before:
        return stored
    if before.get(answer.id) != answer.score:
        stored = stored._replace(correct=answer.is_right, score=answer.score)
    return stored._replace(key=answer.key or stored.key)
