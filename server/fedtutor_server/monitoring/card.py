"""A run's model card: what a school board asks of a model, in plain words, on two pages."""

from collections import Counter

from fedtutor_common.documents import fairness_words
from fedtutor_common.documents.document import Block, Document, ListBlock, TableBlock
from fedtutor_common.documents.phrases import count_of, join_names, long_date
from fedtutor_common.errors import InputError
from fedtutor_common.protocol.run_names import run_name
from fedtutor_common.scoring.metrics import MORE_STUDENTS, Metrics
from fedtutor_common.scoring.verdicts import Decision, Verdict
from fedtutor_server.jobs.history import ENDED, Run

_FINAL, _FIRST = "This model, in its final test", "The same, on first tries only"
_VERDICTS = {
    "better": "It did better than {rival}, by more than chance could explain.",
    "same": "It did as well as {rival}, as far as could be told.",
    "worse": "It did worse than {rival}, or failed another check.",
    "untested": "Too few scores came in to compare it with {rival}.",
}


def model_card(run: Run, current: Run | None) -> Document:
    """`current` is the run whose model is the current one. Every figure is from `run`."""
    if run.phase not in ENDED or run.verdict is None:
        raise InputError(f"Run {run.name} has no model card, as it has not ended with a verdict.")
    trained = long_date(run.started_at or run.created_at)
    kind = f"A fedtutor model of the kind “{run.settings.model}”"
    return Document(
        title=f"Model card: run {run.name}",
        origin=f"{kind}, trained on {trained}. {run.note}",
        summary=_summary(run, run.verdict, current),
        sections={
            "What it is for": [
                "From a student's earlier answers, the model estimates their chance of answering "
                "a question correctly. Teachers use this to see who may need attention, which "
                "topics to go over, and what to practise next. It advises, and a teacher decides. "
                "It was not made or tested for grades, admissions, streaming or judging teachers."
            ],
            "What it learned from": _data(run),
            "How good it is": _quality(run, run.verdict),
            "Whether it is fair": _fairness(run),
            "How students' privacy was protected": _privacy(run),
            "Its limits": _limits(run),
        },
    )


def _summary(run: Run, verdict: Verdict, current: Run | None) -> str:
    if run.withdrawn:
        state = "The coordinator has withdrawn this model, and schools are told to stop using it."
    elif not verdict.adopted:
        state = "This model was not adopted, so schools kept the one that they had."
    elif current and current.id != run.id:
        state = f"This model has been replaced by that of run {current.name}."
    else:
        receipts = Counter(run.receipts.values())
        silent = receipts[Decision.WITHHELD]
        state = (
            f"This is the current model. Of {count_of(len(run.delivered), 'school')} that "
            f"received it, {receipts[Decision.IN_USE]:,} said that they use it"
            + (f", and {silent:,} keep that private." if silent else ".")
        )
    test, constant = (run.result.test, run.result.constant) if run.result else (None, None)
    if test and constant and test.shown("accuracy") and constant.shown("accuracy"):
        model, guess = (each.in_words("accuracy", ".1%") for each in (test, constant))
        state += (
            f" In its test it predicted {model} of answers correctly, where always guessing the "
            f"commoner outcome gets {guess}."
        )
    differ = run.result and any(group.differs for group in run.result.groups)
    return state + " It does not serve all groups of students equally; see below." * bool(differ)


def _data(run: Run) -> list[Block]:
    said = []
    if run.trainers:
        schools = count_of(len(run.trainers), "school")
        said.append(f"It learned from {_amount(run)} at {schools}: {join_names(run.trainers)}.")
    if run.basis:
        known = (
            f"{count_of(run.basis.problems, 'question')} and {count_of(run.basis.skills, 'topic')}"
        )
        said.append(f"The shared model knows {known}.")
    origin = (
        f", going on from the model of run {run_name(run.start_from)}" if run.start_from else ""
    )
    said.append(f"Training took {count_of(run.round, 'round')}{origin}.")
    if run.sat_out:
        said.append(
            f"{count_of(len(run.sat_out), 'school')} sat out: {join_names(sorted(run.sat_out))}."
        )
    return [
        " ".join(said),
        "It sees which questions a student answered, when, and how well, and in a programming "
        "course their programs. It does not see names, or anything else about who a student is.",
    ]


def _amount(run: Run) -> str:
    """Under a privacy budget, a school's number of examples is only a weight."""
    reports = run.result.sites.values() if run.result else ()
    if not (run.examples and reports) or any(each.epsilon_spent is not None for each in reports):
        return "students' answers"
    return f"{run.examples:,} results of students' work"


def _quality(run: Run, verdict: Verdict) -> list[Block]:
    result, rival = run.result, "the model before it, or a simple guess"
    if verdict.earlier or verdict.beats_constant:
        rival = "the model before it" if verdict.earlier else "a guess that is the same for all"
    scored = {
        "This model, as used": verdict.new,
        "The model before it, as used": verdict.earlier,
        _FINAL: result and result.test,
        _FIRST: result and result.first_attempts,
        "A guess that is the same for all": result and result.constant,
    }
    if len({each.predictions for each in (scored[_FINAL], scored[_FIRST]) if each}) < 2:
        del scored[_FIRST]
    headings = [
        ("", ""),
        ("Answers", "in the test"),
        ("Predicted correctly", "right or wrong"),
        ("Ranking score", "higher is better"),
        ("Chances are off by", "on average"),
    ]
    rows = [[name, *_cells(metrics)] for name, metrics in scored.items() if metrics]
    found = _VERDICTS[verdict.outcome].format(rival=rival)
    if not rows:
        return [f"The schools released too few scores to say. {found} {MORE_STUDENTS}"]
    return [
        "It was tested on answers that were kept out of its training. “As used” goes through "
        "a school's answers in the order that they were given, where it records times, and "
        f"predicts each from what was known by then. {found} {verdict.reason}",
        TableBlock(headings, rows),
        f"{fairness_words.RANKING_SCORE} If chances are off by 2%, then of the answers that were "
        "given a chance of 70%, about 68% or 72% were right. Log loss measures surprise, so lower "
        "is better. With other students, a figure would lie within its ± 95 times in 100.",
    ]


def _cells(metrics: Metrics) -> list[str]:
    figures = "accuracy", "auc", "calibration_error"
    cells = (metrics.in_words(figure, ".1%", fairness_words.TOO_FEW) for figure in figures)
    return [f"{metrics.predictions:,}", *cells]


def _fairness(run: Run) -> list[Block]:
    if run.result and run.result.groups:
        return fairness_words.fairness_blocks(run.result.groups)
    if run.settings.groups:
        return ["This is not known, as the run ended before the groups' figures came in."]
    return [
        "This was not measured, as the coordinator named no groups of students to compare. A "
        "school that records groups can see its own figures in its report."
    ]


def _privacy(run: Run) -> list[Block]:
    points = [
        (
            "Records stayed at the schools.",
            "No student's name, id, list of answers or program was sent. Each school trained on "
            "its own computer, and sent only totals and changes to the model.",
        )
    ]
    if not run.settings.secure_aggregation:
        shown = "The coordinator saw each school's own totals. Each school's policy allowed that."
        points.append(("Masking was off.", shown))
    else:
        masked = "They were scrambled, so that the coordinator could read only their sum."
        points.append(("Each school's totals were masked.", masked))
    if run.basis and run.basis.noised:
        blurred = (
            "Small random amounts were added to counts and scores, to hide how any one answer "
            "went. They move the figures on this card by far less than their margins."
        )
        points.append(("Totals were blurred.", blurred))
    else:
        exact = "A total over very few students could show how they did, though not who they are."
        points.append(("Totals were not blurred by default.", exact))
    reports = run.result.sites.values() if run.result else ()
    if spent := [report.epsilon_spent for report in reports if report.epsilon_spent is not None]:
        budget = (
            "It sets a mathematical limit, called epsilon, on what can be learned of any one "
            f"student. Lower is stricter, and the highest reached so far is {max(spent):.1f}. "
            "These schools add nothing to the scores above."
        )
        points.append((f"{count_of(len(spent), 'school')} also had a privacy budget.", budget))
    return [ListBlock(points)]


def _limits(run: Run) -> list[Block]:
    points = [
        (
            "It can be wrong about any one student.",
            "It knows nothing of illness, home life or work done on paper, and little about a "
            "student who has given few answers.",
        ),
        (
            "The figures hold for these schools and courses.",
            "They are averages, so each school also tests the model on its own students before "
            "its teachers see it.",
        ),
        (
            "A gap between groups does not show its cause.",
            "It may lie in the model, the questions or the teaching. Only the groups that were "
            "named were compared, and only at schools that record them.",
        ),
        (
            "Privacy rests on the coordinator following the rules.",
            "A coordinator that cheats, or enough schools that pool what they know, could learn "
            "more. Only a school's own privacy budget holds against that.",
        ),
    ]
    if run.phase == "stopped":
        points.insert(0, ("Training was stopped early.", "The model may be unfinished."))
    return [ListBlock(points)]
