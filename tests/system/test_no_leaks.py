"""A marker is planted wherever an export names or quotes a student. It must stay at the school."""

import httpx
import pandas as pd
import pytest

from fedtutor.demo.federation import LocalFederation
from fedtutor.simulation.training import train
from fedtutor_client.data.exports.reading import read
from fedtutor_client.data.options import ReadOptions
from fedtutor_common.protocol.messages import unpack
from fedtutor_common.settings.loading import load_settings
from fedtutor_common.settings.plugins import MODELS
from fedtutor_server.aggregation.remote import Remote
from fedtutor_server.jobs.history import ENDED
from tests.support.gated import MemoryLink, answers

pytestmark = pytest.mark.slow

MARKER = "zqxmarker"
PROGRAM = f"""# Written by {MARKER}
def {MARKER}_total(values):
    print("{MARKER}")
    return sum(values) + %d
"""


def export(path, students, seed, *, outcome=""):
    """Its last row is dropped for want of an `outcome`, or spoils the file with a bad one."""
    frame = answers(students, seed=seed, prefix=MARKER).frame.astype(str)
    table = pd.DataFrame(
        {
            "student": frame["student"],
            "name": f"Ada {MARKER}",
            "class": f"{MARKER}'s class",
            "problem": frame["problem"],
            "skill": frame["skills"],
            "assignment": ["week-1", "week-2"] * (len(frame) // 2),
            "correct": (frame["correct"] == "True").astype(int),
            "code": [PROGRAM % (row % 5) for row in range(len(frame))],
            "error": f"NameError: {MARKER}",
        }
    )
    malformed = f"{MARKER}-0,{MARKER},,{MARKER},{MARKER},{MARKER},{outcome},,\n"
    path.write_text(table.to_csv(index=False) + malformed)
    return path


def settings_for(model, **changes):
    limits = {"min_student_answers": 1, "min_skill_answers": 1}
    tracing = {"parser": "tree-sitter", "hidden_size": 8, "buckets": 64}
    pretraining = min(1, load_settings(model=model).pretrain_rounds)
    return load_settings(
        model=model,
        rounds=1,
        pretrain_rounds=pretraining,
        recommender=limits,
        tracing=tracing,
        **changes,
    )


def shape(value):
    """A message with its numbers left out. A figure is either there whole, or withheld."""
    if isinstance(value, dict):
        vague = ("signature", "all_attempts", "first_attempts")
        return {key: None if key in vague else shape(inner) for key, inner in value.items()}
    return len(value) if isinstance(value, bytes) else type(value)


@pytest.mark.parametrize("model", MODELS.built_in)
def test_no_message_or_model_holds_the_marker_and_sizes_do_not_show(tmp_path, model):
    sizes = {"a": 14, "b": 40}
    tables = {
        site: read(
            export(tmp_path / f"{site}.csv", size, seed=size), ReadOptions(language="python")
        )
        for site, size in sizes.items()
    }
    assert all(table.dropped and MARKER in table.frame["code"][0] for table in tables.values())
    for masked in (True, False):
        link = MemoryLink(tmp_path / str(masked), tables, policy="allow_unmasked = true")
        training = train(Remote(link), settings_for(model, secure_aggregation=masked))
        training.model.save(tmp_path / "model.safetensors")
        left = [reply for _, reply in link.replies + link.requests]
        assert (
            MARKER.encode()
            not in b"".join([*left, (tmp_path / "model.safetensors").read_bytes()]).lower()
        )

        sent = {site: [unpack(r) for s, r in link.replies if s == site] for site in sizes}
        # One site is asked for the untrained model.
        sent["a"] = [reply for reply in sent["a"] if reply["body"]["kind"] != "description"]
        assert list(map(shape, sent["a"])) == list(map(shape, sent["b"]))


def test_the_marker_reaches_no_file_log_or_metric_of_a_real_coordinator(tmp_path):
    exports = {site: export(tmp_path / f"{site}.csv", 30, seed=ord(site)) for site in "abc"}
    with LocalFederation(tmp_path / "run", exports, read={"language": "python"}) as federation:

        def finished(settings):
            run = federation.store.queue(settings)
            federation.wait_until(lambda: federation.store.run(run.id).phase in ENDED, 600)
            return federation.store.run(run.id)

        assert finished(settings_for("code-dkt")).phase == "finished"
        for path in exports.values():
            export(path, 30, seed=0, outcome=MARKER)
        failed = finished(settings_for("tutor"))
        assert failed.phase == "failed" and "cannot use its data" in failed.status
        assert MARKER in federation.log("a")
        pages = [
            httpx.get(link, trust_env=False, timeout=60).raise_for_status()
            for link in (federation.dashboard, federation.dashboard.replace("/?", "/metrics?"))
        ]
    files = [path for path in federation.server.folder.rglob("*") if path.is_file()]
    assert {".sqlite", ".log", ".safetensors"} <= {path.suffix for path in files}
    for content in [page.content for page in pages] + [path.read_bytes() for path in files]:
        assert MARKER.encode() not in content.lower()
