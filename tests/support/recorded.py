"""A coordinator's folder with made-up history, written through the real stores."""

import math
import time
from datetime import timedelta

import numpy as np
import pandas as pd
from scipy.special import expit

from fedtutor_client.scoring.predictions import Predictions
from fedtutor_client.scoring.scorer import Scorer
from fedtutor_common.protocol.catalogue import Catalogue
from fedtutor_common.protocol.ledger import LedgerRows
from fedtutor_common.protocol.messages import ScoreBreakdown, SiteReport, SiteScore, Sync
from fedtutor_common.protocol.run_names import SYNC_PREFIX, new_run_id
from fedtutor_common.protocol.transport import new_key, public_pem
from fedtutor_common.scoring.gain import gain_sums
from fedtutor_common.scoring.metrics import Metrics
from fedtutor_common.scoring.verdicts import Decision, Verdict
from fedtutor_common.settings.loading import load_settings
from fedtutor_server.admin import certificates
from fedtutor_server.admin.membership import MemberStore
from fedtutor_server.jobs.store import RunStore
from fedtutor_server.training.ledger import SyncRequest
from fedtutor_server.training.results import Round, RunResult, SiteRound, Validation
from fedtutor_server.training.rounds import RoundStep, TrainingState


def scored(auc, log_loss=0.5, f1=0.8):
    rest = dict.fromkeys(("accuracy", "precision", "recall"), 0.7)
    return Metrics(auc=auc, log_loss=log_loss, f1=f1, calibration_error=0, predictions=99, **rest)


CONSTANT = scored(0.5, log_loss=0.65, f1=0.78)
MONDAY = 1_788_739_200  # 7 September 2026, UTC.


def answered(seconds=1.0, *, auc=None, **fields):
    figure = SiteScore(metrics=scored(auc), students=30) if auc else None
    report = SiteReport(seconds=seconds, quality=ScoreBreakdown(all_attempts=figure), **fields)
    return SiteRound(report=report, bytes_up=40_000, bytes_down=20_000)


class Recorded:
    def __init__(self, folder, sites=("north", "south", "west"), *, certificate_days=365):
        self.folder, self.sites = folder, list(sites)
        certificates.make_authority(folder)
        certificates.issue(folder, "localhost", life=timedelta(days=certificate_days))
        self.store, self.membership = RunStore(folder), MemberStore(folder)
        for name in sites:
            self.join(name)
            self.membership.approve(name)
        self.membership.record_presence(sites)

    def join(self, name):
        invitation = public_pem(new_key())
        self.membership.invite(name, invitation)
        self.membership.enrol(invitation, public_pem(new_key()))

    def start(self, note="", **settings):
        run = self.store.queue(load_settings(**settings), note=note)
        self.store.update(run.id, phase="running", started_at=time.time())
        return run.id

    def add_round(self, run, metrics=None, *, seconds=2.0, masking=0.25, ended_at=None, **parts):
        """The next round, which carries the validation of the model before it."""
        number, weights = self.store.run(run).round + 1, np.zeros(1, np.float32)
        rise = 1 - math.exp(-(number - 1) / 5)
        metrics = metrics or scored(0.5 + 0.3 * rise, 0.7 - 0.2 * rise, 0.6 + 0.25 * rise)
        record = Round(
            number=number,
            ended_at=ended_at or time.time(),
            seconds=seconds,
            masking_seconds=masking,
            sites=dict.fromkeys(self.sites, answered()) | parts,
        )
        progress = TrainingState(round=number, weights=weights, best_weights=weights)
        validation = Validation(round=number - 1, metrics=metrics, constant=CONSTANT)
        self.store.save_step(run, RoundStep(progress, record, validation))

    def add_sync(self, week, *, blur=1.0, **changes):
        """On 4,000 generated answers, whose chances alone are `blur` further off in log-odds."""
        rng, rows = np.random.default_rng(week), np.arange(4000)
        log_odds, errors = 1.5 * rng.normal(size=len(rows)), rng.normal(size=len(rows))
        labels = (rng.logistic(size=len(rows)) < log_odds).astype(float)
        made = {
            name: Predictions(rows, expit(log_odds + spread * errors), labels)
            for name, spread in {"tally": 0, "earlier_tally": blur}.items()
        }
        figures = Scorer(pd.DataFrame({"student": pd.Categorical(rows // 10)}))
        sums = gain_sums(figures.sums(made), np.full(len(rows), MONDAY + (7 * week + 1) * 86_400.0))
        ledger, number = self.store.ledger(), self.store.sync_queue.ask().number
        name = f"{SYNC_PREFIX}{new_run_id(number, time.time())}/0"
        ledger.begin(name, self.sites, SyncRequest(catalogue=Catalogue(), task=Sync(rows={})))
        ledger.complete(name, self.sites, {}, LedgerRows(ids=("0",), values=sums))
        ended = {"ended_at": time.time(), "status": "Summed.", "schools": len(self.sites)}
        self.store.sync_queue.update(number, **ended | changes)

    def finish(self, run, auc=0.79, outcome="better", **fields):
        rounds = self.store.run(run).round
        result = RunResult(
            rounds=rounds,
            best_round=rounds,
            test=scored(auc),
            constant=CONSTANT,
            first_attempts=None,
            sites={name: answered(auc=auc, **fields).report for name in self.sites},
            programs=0,
            unparsed_programs=0,
        )
        self.store.model_path(run).parent.mkdir(exist_ok=True)
        self.store.model_path(run).write_bytes(b"model of " + run.encode())
        self.store.update(
            run,
            phase="finished",
            status=f"Kept the model of round {rounds}.",
            ended_at=time.time(),
            result=result,
            verdict=Verdict(outcome=outcome, adopted=outcome != "worse", reason="As recorded."),
            receipts=dict.fromkeys(
                self.sites, Decision.HELD_BACK if outcome == "worse" else Decision.IN_USE
            ),
        )
