"""A stored model, scored on students whom it was not trained on. Nothing is trained here."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fedtutor.reporting.summary import MidTerm, metrics_as_json, note_on_data, small_sample_caution
from fedtutor.simulation.groups import summed_groups
from fedtutor.simulation.in_process import totals_on_test_data
from fedtutor.simulation.midterm import Cutoff
from fedtutor.simulation.outputs import SimulationFolder
from fedtutor_client.data.exports.partition import cut_by_student
from fedtutor_client.data.records import infer_site_name, warn_if_all_ids_unknown
from fedtutor_client.data.split import Role, Split
from fedtutor_client.data.table import Attempts
from fedtutor_client.scoring.groups import groups_in
from fedtutor_client.scoring.judging import judged_answers
from fedtutor_client.scoring.predictions import predict_held_out
from fedtutor_client.scoring.replaying import replay
from fedtutor_common.errors import InputError
from fedtutor_common.protocol.modelfile import ModelFile
from fedtutor_common.scoring.fairness import GroupFigures, groups_as_json
from fedtutor_common.scoring.metrics import Metrics, constant_guess, measure

NEW_STUDENTS = "new students"
"""The name of the site for students who were not in the simulation."""


@dataclass(frozen=True)
class Evaluation:
    """What `evaluate` returns.

    Attributes:
        model: The model's name.
        test: Its quality on the scored answers.
        constant: That of the best constant guess on the same answers.
        students: How many students were scored.
        left_out: How many were not, since the model may have been trained on them.
        note: What a reader must know of the data, such as that it is generated.
        groups: The figures of fairness, if the data has a column of groups.
        mid_term: With `after`, Elo beside the model.
    """

    model: str
    test: Metrics
    constant: Metrics
    students: int
    left_out: int
    note: str
    groups: tuple[GroupFigures, ...]
    mid_term: MidTerm | None = None

    @property
    def caution(self) -> str:
        """A sentence if there is too little data to trust the figures."""
        return small_sample_caution(self.test, self.students)

    def as_json(self) -> dict[str, Any]:
        scores = {"test": metrics_as_json(self.test), "constant": metrics_as_json(self.constant)}
        fields = {name: value for name, value in vars(self).items() if name != "mid_term"}
        mid_term = self.mid_term.as_json() if self.mid_term else {}
        groups = groups_as_json(self.groups)
        return fields | scores | {"caution": self.caution, "groups": groups} | mid_term


@dataclass(frozen=True)
class _Part:
    site: str
    attempts: Attempts
    model: ModelFile
    split: Split


def evaluate_stored(
    path: Path, data: Mapping[str, Attempts], split: Split, *, all_students: bool
) -> Evaluation:
    """Score a stored model on held-out students.

    Args:
        path: The model file. A simulation's roles are read from the same folder.
        data: Each site's answers.
        split: The students' roles, where no simulation recorded them.
        all_students: Whether to score every student, since the model was trained on none of them.
    """
    stored, simulated = ModelFile.load(path), SimulationFolder.of_model(path)
    parts = list(_parts(stored, simulated, data, split))
    tables, scored, tested_students = {}, {}, 0
    for number, part in enumerate(parts):
        students = part.attempts.ids("student")
        roles = Split(fixed=dict.fromkeys(students, Role.TEST)) if all_students else part.split
        warn_if_all_ids_unknown(part.attempts, stored.info.catalogue, part.site, "The model")
        made = predict_held_out(part.site, part.attempts, part.model, roles)
        tables[str(number)], scored[str(number)] = part.attempts, made
        tested_students += part.attempts.frame["student"].iloc[made.rows].nunique()
    total = totals_on_test_data(tables, scored).arrays["tally"]
    test, constant = measure(total), constant_guess(total)
    if test is None or constant is None:
        raise InputError(
            "No held-out student has two answers to score. If the model was trained on none of "
            "these students, add --all-students."
        )
    left_out = sum(len(part.attempts.ids("student")) for part in parts) - tested_students
    name = stored.info.settings.model
    sites = ((part.attempts, scored[str(n)], part.model) for n, part in enumerate(parts))
    groups = summed_groups(groups_in(data.values()), sites)
    return Evaluation(name, test, constant, tested_students, left_out, note_on_data(data), groups)


def evaluate_after(
    path: Path, data: Mapping[str, Attempts], split: Split, cut: Cutoff, *, all_students: bool
) -> Evaluation:
    """Score a stored model on each answer after a cutoff, before it has seen that answer.

    A site of the simulation that wrote the model uses its own copy. If the model may have been
    trained on answers after the cutoff, its training students are not scored. The other
    arguments are as for `evaluate_stored`.
    """
    stored, simulated = ModelFile.load(path), SimulationFolder.of_model(path)
    saw_later = (
        not all_students and (stored.info.answers_until or stored.info.trained_at or 0) >= cut.time
    )
    if simulated:
        roles = [role for each in simulated.roles.values() for role in each.items()]
        everyone = (student for attempts in data.values() for student in attempts.ids("student"))
        trained = {student: role for student, role in roles if role == Role.TRAIN}
        split = Split(fixed=dict.fromkeys(everyone, Role.TEST) | trained)
    scored, sites, students, left_out = {}, [], 0, 0
    for name, attempts in data.items():
        model = (simulated and simulated.own_model(name)) or stored
        site = model.info.site or infer_site_name(stored.info.catalogue, attempts, name)
        later, student = cut.later(attempts), attempts.frame["student"]
        wanted = later & judged_answers(attempts, split) if saw_later else later
        scored[name] = replay(model, site, attempts, wanted)
        sites.append((attempts, scored[name], model))
        students += student[wanted].nunique()
        left_out += student[later & ~wanted].nunique()
    total = totals_on_test_data(data, scored).arrays["tally"]
    test, constant = measure(total), constant_guess(total)
    if test is None or constant is None:
        raise InputError(
            "The model may have been trained on every later answer; give a later --after."
        )
    name, mid_term = stored.info.settings.model, cut.report(data, scored)
    groups = summed_groups(groups_in(data.values()), sites)
    return Evaluation(
        name, test, constant, students, left_out, note_on_data(data), groups, mid_term
    )


def _parts(
    stored: ModelFile,
    simulated: SimulationFolder | None,
    data: Mapping[str, Attempts],
    split: Split,
) -> Iterator[_Part]:
    """A simulation's students go back to their sites and roles. Anyone else is held out."""
    if simulated is None:
        for name, attempts in data.items():
            site = stored.info.site or infer_site_name(stored.info.catalogue, attempts, name)
            yield _Part(site, attempts, stored, split)
        return
    sites_of = Counter(student for roles in simulated.roles.values() for student in roles)
    home = {student: site for site, roles in simulated.roles.items() for student in roles}
    for name, attempts in data.items():
        students, tables = attempts.ids("student"), {name: attempts}
        if name not in simulated.roles and not home.keys().isdisjoint(students):
            if any(sites_of[student] > 1 for student in students):
                raise InputError(
                    f"Several sites of this model have students with the ids in {name}. Name the "
                    f"file after its site: {', '.join(simulated.roles)}."
                )
            tables = cut_by_student(attempts, {s: home.get(s, NEW_STUDENTS) for s in students})
        for site, table in tables.items():
            roles = dict.fromkeys(table.ids("student"), Role.TEST) | simulated.roles.get(site, {})
            yield _Part(site, table, simulated.own_model(site) or stored, Split(fixed=roles))
