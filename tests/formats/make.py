"""Write this release's stored files, on generated data, for every later release to open.

    python -m tests.formats.make

Run it when a format's version rises, and never replace a released archive. Its keys guard nothing.
"""

import json
import shutil
import tarfile
import tempfile
from contextlib import closing
from importlib.metadata import version
from pathlib import Path

from fedtutor import Answer, School
from fedtutor.demo.federation import LocalFederation
from fedtutor.simulation.training import in_process, train
from fedtutor.testing.course import semesters
from fedtutor_client.data.exports.reading import read
from fedtutor_client.privacy.audit import Ledger, Release
from fedtutor_client.web.tokens import Tokens
from fedtutor_common.settings.plugins import MODELS
from tests.support.federation import made_lenient, queue, until
from tests.support.small_course import quick_settings

SITE = "semester-1"
PASSING = ("*.log", "*.lock", "alive", "reserve", "flower", "contact.json", "node-id")


def chances(folder, model):
    """What a stored model says of one student in the stored export, and of a new one."""
    export = folder / "sites" / SITE / "export"
    with School.open(folder / "models" / f"{model}.safetensors", export) as school:
        students = next(iter(school.students())), "new"
        return [row.chance for student in students for row in school.problem_chances(student)]


def federate(folder):
    """A finished run, and one that is cut off while its sites hold state of their own."""
    with made_lenient(LocalFederation(folder, semesters())) as federation:
        finished = until(federation, queue(federation, rounds=2))
        cut = queue(federation, rounds=12, min_sites=2, personalize="fedala", strategy="fedadam")
        until(federation, cut, lambda run: run.round >= 2)
        federation.kill(SITE)
    assert federation.store.run(cut).round < 10
    invitation = federation.server.invite("later")
    (folder / "later.invitation").write_text(invitation.model_dump_json())
    federation.store.close()
    federation.membership.close()
    for home in federation.sites.values():
        config = home.folder / "site.toml"
        config.write_text(config.read_text().replace(f"{home.folder}/", ""))
    return federation.sites[SITE], {"finished": finished.id, "auc": finished.result.test.auc}


def record(home):
    students = semesters()[SITE].ids("student")
    problem = semesters()[SITE].ids("problem")[0]
    with School.open(home.folder / "model.safetensors", home.folder / "export") as school:
        school.record(Answer(id="e-1", student="recorded", problem=problem, correct=True))
        school.erase(students[1])
    with closing(Tokens(home.folder)) as tokens, closing(Ledger(home.folder)) as ledger:
        with ledger.spending("earlier", Release(rate=0.5, noise=2.0, times=3)):
            messages = len(list(ledger.entries()))
        token = tokens.issue("teacher", ["section-1"])
    return {"erased": students[1], "token": token, "messages": messages}


def main():
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "made")
        home, facts = federate(folder)
        facts |= record(home) | {"fingerprint": home.fingerprint, "chances": {}}
        sites = {name: read(folder / "sites" / name / "export") for name in semesters()}
        for model in MODELS.built_in:
            settings = quick_settings(model, tracing={"buckets": 64}, tutor={"hidden_size": 4})
            trained = train(in_process(sites), settings).model
            trained.save(folder / "models" / f"{model}.safetensors")
            facts["chances"][model] = chances(folder, model)
        (folder / "facts.json").write_text(json.dumps(facts))
        kept = shutil.copytree(folder, f"{scratch}/kept", ignore=shutil.ignore_patterns(*PASSING))
        with tarfile.open(Path(__file__).with_name(f"{version('fedtutor')}.tar.xz"), "w:xz") as tar:
            tar.add(kept, ".")


if __name__ == "__main__":
    main()
