"""Keeps every connected school told of the current model, and of the withdrawn ones.

It tells a school again whenever it connects, so an approval, an absence, a withdrawal and a folder
that was restored from a backup all take the same path. A model is sent from its file, and only to
a school that says it lacks it.
"""

from collections.abc import Sequence

from fedtutor_common.errors import Fault
from fedtutor_common.protocol.between_runs import DeliverModel, ModelOffer, ModelReceipt
from fedtutor_common.protocol.ledger import SyncRecord
from fedtutor_common.protocol.modelfile import SharedModel
from fedtutor_common.scoring.verdicts import Decision
from fedtutor_server.aggregation.remote import Remote
from fedtutor_server.jobs.backoff import Backoff
from fedtutor_server.jobs.history import Run
from fedtutor_server.jobs.store import RunStore
from fedtutor_server.jobs.writing import RetryingWriter

ASK_AGAIN_SECONDS = 6 * 3600
"""A school may promote or roll back by hand, which the coordinator learns only by asking."""
FIRST_PAUSE_SECONDS = 30
NO_MODEL_TIMEOUT_SECONDS = 60
"""For a message that offers no model."""

_ModelStatus = tuple[str | None, tuple[str, ...]]
"""The id of the current run, and those of the withdrawn ones."""


class ModelDelivery:
    def __init__(self, store: RunStore, sites: Remote, writer: RetryingWriter) -> None:
        self._store, self._sites, self._writer = store, sites, writer
        self._revision = -1
        self._model_status: _ModelStatus = None, ()
        self._told: dict[str, tuple[_ModelStatus, Backoff]] = {}
        """What each connected site was told last, and when to tell it that again."""

    def poll(self) -> None:
        if (revision := self._store.revision()) != self._revision:
            current = self._store.current()
            self._revision = revision
            self._model_status = current.id if current else None, self._store.withdrawn()
        run_id, withdrawn = self._model_status
        online = self._sites.online() if run_id or withdrawn else ()
        self._told = {
            site: told
            for site, told in self._told.items()
            if site in online and told[0] == self._model_status
        }
        if due := [s for s in online if s not in self._told or self._told[s][1].has_elapsed]:
            self.deliver(self._store.run(run_id) if run_id else None, due)

    def deliver(self, run: Run | None, sites: Sequence[str]) -> None:
        """Offer the model of `run`, which has a verdict, and record what each school does."""
        withdrawn = self._store.withdrawn()
        seconds = run.settings.round_timeout_seconds if run else NO_MODEL_TIMEOUT_SECONDS
        until = run.basis.synced_until if run and run.basis else 0
        syncs = [s for s in self._store.ledger().records() if s.counted and s.time <= until]

        def ask(asked: Sequence[str], model: SharedModel | None) -> dict[str, Decision | Fault]:
            offers = {site: _offer(run, site, syncs, model) for site in asked}
            requests = {
                site: DeliverModel(offer=offers[site], withdrawn=withdrawn) for site in asked
            }
            receipts, faults = self._sites.ask(requests, ModelReceipt, seconds)
            return {site: r.decision for site, r in receipts.items() if r.decision} | faults

        heard = ask(sites, None)
        lacking = [site for site, answer in heard.items() if answer == Fault.NEEDS_MODEL]
        if run and lacking and (model := self._store.shared_model(run)):
            heard |= ask(lacking, model)
        if run is None or (run.verdict and run.verdict.adopted):
            for site in sites:
                self._pause(site, (run.id if run else None, withdrawn), heard.get(site))
        if run:
            self._record(self._store.run(run.id), heard)

    def _pause(self, site: str, model_status: _ModelStatus, heard: Decision | Fault | None) -> None:
        """Set when to ask the school again: sooner if its decision is likely to change."""
        told, wait = self._told.get(site, (None, None))
        if told != model_status or wait is None:
            wait = Backoff(ASK_AGAIN_SECONDS)
        if heard in (None, Decision.IN_USE, Decision.WITHHELD):
            wait.seconds = ASK_AGAIN_SECONDS
        elif isinstance(heard, Decision):
            wait.seconds = max(wait.seconds, FIRST_PAUSE_SECONDS)
        wait.extend()
        self._told[site] = model_status, wait

    def _record(self, run: Run, heard: dict[str, Decision | Fault]) -> None:
        receipts = run.receipts | {
            site: answer
            for site, answer in heard.items()
            if isinstance(answer, Decision) or not (answer.temporary or site in run.delivered)
        }
        if receipts != run.receipts:
            self._writer.update(run, receipts=dict(sorted(receipts.items())))


def _offer(
    run: Run | None, site: str, syncs: Sequence[SyncRecord], model: SharedModel | None
) -> ModelOffer | None:
    if run is None or run.verdict is None:
        return None
    own = tuple(sync.name for sync in syncs if site in sync.members)
    return ModelOffer(
        run=run.id, verdict=run.verdict, took_part=site in run.trainers, syncs=own, model=model
    )
