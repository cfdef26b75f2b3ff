"""What is particular to each of the tracing models. test_model_suite.py has what they share."""

from dataclasses import replace
from importlib import metadata

import numpy as np
import pytest
import torch

from fedtutor.simulation.training import in_process, train
from fedtutor.testing.course import edited, semesters
from fedtutor_client.code import programs
from fedtutor_client.code.features import token_counts
from fedtutor_client.code.programs import read_programs
from fedtutor_client.data.cohort import Cohort
from fedtutor_client.data.records import encode, site_catalogue
from fedtutor_client.data.split import Role, Split
from fedtutor_client.models.building import build
from fedtutor_client.models.dkt import NODE_ROWS, Dropout
from fedtutor_common.errors import Fault, SiteError
from fedtutor_common.protocol.catalogue import Catalogue
from fedtutor_common.settings.loading import load_settings
from tests.support import dense_code_dkt
from tests.support.small_course import quick_settings

CODE_MODELS = ["tfidf-dkt", "code-dkt", "sann-dkt", "srcml-dkt"]


def untrained(name):
    """With large weights, so that attention is far from even, on histories of unequal length."""
    data = semesters()["semester-1"]
    data = data.where(np.random.default_rng(0).random(len(data.frame)) < 0.6)
    data = edited(data, data.frame.index % 7 == 0, code=None)
    model = build(quick_settings(name), site_catalogue(data, "site")).eval()
    for weights in model.parameters():
        torch.nn.init.normal_(weights, std=0.7)
    return model, model.examples(Cohort(encode(data, model.catalogue, "site"), Split()))


def test_code_dkt_equals_the_dense_reference_in_predictions_and_gradients():
    model, examples = untrained("code-dkt")
    [batch] = examples.batches(Role.TRAIN)
    students = dict.fromkeys(examples.features.records.student[batch.rows])
    dense = dense_code_dkt.padded(model, examples.features, students, steps=25)
    torch.testing.assert_close(model(batch), dense_code_dkt.forward(model, *dense)[0])
    fast, slow = (
        torch.autograd.grad(loss, list(model.parameters()))
        for loss in (model.loss(batch), dense_code_dkt.loss(model, *dense))
    )
    torch.testing.assert_close(fast, slow)
    assert all(gradient.abs().max() > 1e-4 for gradient in fast)


def test_sann_equals_a_loop_over_subtrees():
    model, examples = untrained("sann-dkt")
    records, pieces = examples.features.records, examples.features.code
    found = model.code_vectors(examples.features, np.arange(40))
    for row, program in enumerate(records.program[:40]):
        vectors = torch.zeros(0, model.code_width)
        for piece in pieces.of_program[program] if program >= 0 else ():
            nodes = model.nodes.weight[pieces.labels[piece].astype(int) % NODE_ROWS].sum(0)
            whole = model.subtrees.weight[int(pieces.hashes[piece]) % len(model.subtrees.weight)]
            vectors = torch.cat([vectors, model.fuse(torch.cat([nodes, whole])).tanh()[None]])
        torch.testing.assert_close(found[row], model.score(vectors)[:, 0].softmax(0) @ vectors)
    assert 0 < found.any(1).sum() < 40


def test_sann_federates_its_encoder_first_and_then_freezes_it():
    settings, steps = quick_settings("sann-dkt", pretrain_rounds=2), []
    backend = in_process(semesters())
    train(backend, settings, watch=steps.append)
    layout = backend.sites["semester-1"].trainer.setup.blueprint.weights
    module = np.concatenate([[n.split(".")[0]] * np.prod(shape) for n, shape in layout.items()])
    weights = [step.progress.weights for step in steps]
    encoder = {"nodes", "subtrees", "fuse", "score", "classifier"}
    assert set(module[weights[1] != weights[0]]) == encoder
    assert set(module[weights[3] != weights[1]]) == set(module) - encoder


def test_document_frequencies_are_summed_over_the_sites_training_students():
    settings = quick_settings("tfidf-dkt", rounds=1)
    statistics = train(in_process(semesters()), settings).model.statistics
    users, documents = [[] for _ in range(settings.options["buckets"])], 0
    for site in semesters().values():
        frame = site.frame[Split().by_hash(site.frame["student"]) == Role.TRAIN]
        terms, _ = token_counts(read_programs(frame["code"].tolist(), "java"), buckets=len(users))
        documents += len(frame)
        for row, student in enumerate(frame["student"]):
            for term in terms[row]:
                users[term].append(student)
    expected = [[len(set(u)), len(u)] if len(set(u)) >= 3 else [0, 0] for u in users]
    assert statistics["term_use"].tolist() == expected
    assert statistics["documents"].tolist() == [documents]


def test_tfidf_weights_by_hand():
    model = build(quick_settings("tfidf-dkt"), site_catalogue(semesters()["semester-1"], "site"))
    parsed = read_programs(["a + b"], "python")  # A name twice; a plus and two pairs once each.
    terms, counts = token_counts(parsed, buckets=model.options.buckets)
    order = np.argsort(-counts[0])
    use = np.zeros((model.options.buckets, 2))
    use[terms[0][order], 1] = 99, 9, 49, 0
    model.statistics = {"term_use": use, "documents": np.array([99])}
    raw = np.array([1 + np.log(2), 1 + np.log(10), 1 + np.log(2), 0])
    assert model.represent(parsed)[1][0][order] == pytest.approx(raw / np.linalg.norm(raw))


@pytest.mark.slow
@pytest.mark.parametrize("name", CODE_MODELS)
def test_unusable_code_is_counted_and_the_run_goes_on(name):
    data = semesters()["semester-1"]
    data = edited(data, data.frame.index >= 0, code="int f() { return 1; }")
    junk = [
        "",
        "x = 1;\n" * 100_000,
        "int x = " + "(" * 5000 + "1" + ")" * 5000 + ";",
        "\0\1\2" * 9,
    ]
    for row, program in enumerate([*junk, "int f() { return 1 }"]):
        data = edited(data, data.frame.index % 9 == row, code=program)
    result = train(in_process({"site": data}), quick_settings(name)).result
    refuses_errors = name in ("code-dkt", "sann-dkt")
    assert (result.programs, result.unparsed_programs) == (6, len(junk) + refuses_errors)
    assert result.test.predictions > 0


@pytest.mark.parametrize("name", CODE_MODELS)
def test_a_site_where_nothing_parses_still_trains(name):
    data = semesters()["semester-1"]
    data = edited(data, data.frame.index >= 0, code="/* nothing yet */")
    result = train(in_process({"site": data}), quick_settings(name)).result
    assert (result.programs, result.unparsed_programs) == (1, 1)


@pytest.mark.parametrize("name", CODE_MODELS)
def test_only_dkt_runs_without_code(name):
    data = semesters()["semester-1"]
    data = {"site": replace(data, frame=data.frame.drop(columns="code"), language=None)}
    assert train(in_process(data), quick_settings("dkt", rounds=1)).result.programs == 0
    with pytest.raises(SiteError, match="needs students' code") as raised:
        train(in_process(data), quick_settings(name))
    assert raised.value.fault == Fault.NO_CODE


def test_without_srcml_the_error_says_how_to_get_it_and_tree_sitter_works(monkeypatch):
    installed = metadata.version
    monkeypatch.setattr(metadata, "version", lambda name: installed(name.replace("srcml", "none")))
    programs._reader.cache_clear()
    settings = quick_settings("srcml-dkt", rounds=1, tracing={"parser": "srcml"})
    with pytest.raises(SiteError, match=r"pip install 'fedtutor\[srcml\]'") as raised:
        train(in_process(semesters()), settings)
    assert raised.value.fault == Fault.MISSING_EXTRA
    run = train(in_process(semesters()), settings.changed(options={"parser": "tree-sitter"}))
    assert run.result.programs > run.result.unparsed_programs == 0
    assert run.model.info.settings.options["parser"] == "tree-sitter"


@pytest.mark.parametrize("rate", [0, 0.3, 0.999])
def test_dropout_drops_its_share_and_keeps_the_mean(rate):
    torch.manual_seed(0)
    values, dropout = torch.ones(1001, 999), Dropout(rate)
    assert (dropout(values) == 0).float().mean() == pytest.approx(rate, abs=0.005)
    assert dropout(values).mean() == pytest.approx(1, abs=0.05)
    assert dropout.eval()(values) is values


@pytest.mark.parametrize(("examples", "size"), [(100, 256), (64_000, 1000), (10**7, 4096)])
def test_a_larger_site_takes_larger_batches(examples, size):
    model = build(load_settings(model="dkt"), Catalogue())
    assert model.batch_size(examples, model.options.steps) == size
