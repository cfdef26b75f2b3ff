"""A site in a real federation. It checks its data before a run, and judges the model after one."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from filelock import FileLock

from fedtutor_client.data.split import Split
from fedtutor_client.data.table import Attempts
from fedtutor_client.folder import ACCEPTED_EXPORT_FILE, SNAPSHOT_FILE, STORED_COPIES_LOCK_FILE
from fedtutor_client.folder.changes import DataWarning, answers_digest
from fedtutor_client.folder.copies import StoredAttempts, StoredAttemptsFile
from fedtutor_client.folder.export_files import no_answers
from fedtutor_client.models.building import restore
from fedtutor_client.models.torch_state import using_threads
from fedtutor_client.scoring.groups import AttentionLister
from fedtutor_client.scoring.judging import Judge
from fedtutor_client.training import screening
from fedtutor_client.training.local_trainer import Contribution
from fedtutor_client.training.run_notes import RunNote, add_note, read_notes
from fedtutor_client.training.school_models import ModelState, SchoolModels
from fedtutor_client.training.site import Site
from fedtutor_client.training.store import SiteStore
from fedtutor_common.errors import Fault, FedtutorError, InputError, SiteError
from fedtutor_common.protocol.arrays import flatten
from fedtutor_common.protocol.between_runs import ModelOffer, NewAnswersReply
from fedtutor_common.protocol.ledger import SyncRecord
from fedtutor_common.protocol.messages import Setup, Train
from fedtutor_common.protocol.modelfile import ModelFile
from fedtutor_common.protocol.run_names import run_name
from fedtutor_common.scoring.verdicts import Decision

ReadAnswers = Callable[[bool], tuple[Attempts, DataWarning | None]]
"""Reads the school's answers, and says what is wrong with its newest export. If its argument is
true, the last good export is read in place of a bad one."""

_DECISIONS: dict[ModelState, Decision] = {
    "in use": Decision.IN_USE,
    "held back": Decision.HELD_BACK,
    "awaiting promotion": Decision.AWAITING_PROMOTION,
}

Admit = Callable[[Attempts], tuple[Attempts, DataWarning | None]]
"""Gives the answers that a run may use, and what is wrong with any of the others."""

log = logging.getLogger(__name__)


class LiveSite(Site):
    def __init__(
        self,
        name: str,
        folder: Path,
        read: ReadAnswers,
        *,
        split: Callable[[], Split] = Split,
        by_hand: Callable[[], bool] = lambda: False,
        tidy: Callable[[], object] = lambda: None,
        lister: AttentionLister | None = None,
    ) -> None:
        """Open the site in `folder`.

        Args:
            name: The site's name.
            folder: The site's folder.
            read: Reads its answers.
            split: Gives the students' roles.
            by_hand: Says whether the school promotes models only by hand.
            tidy: Called after each model arrives, to finish any erasure that had to wait.
            lister: Gives the attention list, for the figures of fairness.
        """
        super().__init__(
            name, lambda: read(True)[0], store=SiteStore(folder), split=split, lister=lister
        )
        self.models = SchoolModels(folder)
        self.has_budget = False
        """Under a privacy budget no check may change what the site sends, so checks only warn."""
        self.admitted: Admit = lambda attempts: (attempts, None)
        self._folder, self._read, self._by_hand, self._tidy = folder, read, by_hand, tidy
        self._snapshot, self._snapshot_state = StoredAttemptsFile(folder / SNAPSHOT_FILE), (0, 0)
        self._keeping = FileLock(folder / STORED_COPIES_LOCK_FILE)
        """Held from reading answers until storing what came of them, so that no erasure is
        missed."""

    def new_answers_reply(self, since: str | None) -> NewAnswersReply:
        attempts, doubt = self.newest_answers()
        note = read_notes(self._folder).get(since or "")
        if doubt is None:
            attempts, doubt = self._admitted(attempts)
        has_news = doubt is None and (note is None or note.digest != answers_digest(attempts))
        return NewAnswersReply(has_new_answers=has_news, sits_out=doubt.fault if doubt else None)

    def check_data(self, run: str, current: ModelFile | None = None) -> RunNote:
        """Decide, once for each run, whether the school takes part. If so, take its snapshot."""
        note = read_notes(self._folder).get(run)
        if note and (note.sat_out or self._has_snapshot(run)):
            return note
        self._loaded = self.trainer = None
        with self._keeping:
            attempts, doubt = self.newest_answers()
            accepted = self._folder / ACCEPTED_EXPORT_FILE
            if doubt is None and current:
                last = self._snapshot.load()
                with suppress(FedtutorError):  # A model that cannot be used here proves nothing.
                    trained_on = last.attempts if last else None
                    doubt = screening.contradiction(
                        self.name, attempts, current, trained_on, accepted=accepted.exists()
                    )
            if doubt is None:
                attempts, doubt = self._admitted(attempts)
            detail = str(doubt or "")
            if doubt and not self.has_budget:
                return self._sit_out(run, doubt.fault, detail)
            if doubt:
                log.warning("A school with a privacy budget trains all the same. %s", detail)
            split = self.split()
            self._snapshot.save(StoredAttempts(f"{run} {split.digest}", attempts, split))
            self._loaded, self._snapshot_state = (run, attempts, split), self._snapshot.state()
        self.store.drop_other_runs(run)
        accepted.unlink(missing_ok=True)
        return add_note(
            self._folder, RunNote(run=run, digest=answers_digest(attempts), detail=detail)
        )

    @contextmanager
    def working(self, setup: Setup) -> Iterator[None]:
        with self._keeping, super().working(setup):
            if self._snapshot_state != self._snapshot.state():  # A student has been erased.
                self._loaded = self.trainer = None
            yield

    def check_update(self, setup: Setup, task: Train, part: Contribution) -> None:
        """Raise if the update would wreck the model. The school then sits out the run."""
        if screening.wrecks_the_model(self.trainer_for(setup), task.weights, part.arrays):
            detail = (
                f"Its update in round {task.round} would have wrecked the model, and was not sent. "
                "Either the run's learning rate is far too high, or this installation is faulty."
            )
            self._loaded = self.trainer = None
            raise SiteError(
                Fault.HUGE_UPDATE, self._sit_out(setup.run, Fault.HUGE_UPDATE, detail).detail
            )

    def receive_offer(self, offer: ModelOffer, shared: ModelFile | None) -> Decision:
        """Keep the offered model, judge it if that is still to do, and say what became of it."""
        kept = self.models.find(offer.run)
        if kept is None and shared is None:
            raise SiteError(Fault.NEEDS_MODEL)

        def decide(candidate: ModelFile, in_use: ModelFile | None) -> tuple[bool, str]:
            judge = Judge(self.name, self._answers(), self.split(), self.store.cache)
            return judge.decide(candidate, in_use, verdict=offer.verdict, took_part=offer.took_part)

        with self._keeping:
            if kept is None and shared:
                self._keep_own_copy(shared, offer)
            state = self.models.judge(offer.run, decide, by_hand=self._by_hand()).state
        self._tidy()
        return _DECISIONS.get(state, Decision.ROLLED_BACK)

    def _keep_own_copy(self, shared: ModelFile, offer: ModelOffer) -> None:
        """Make the school's own copy of a model from its file, as `Finish` would have done."""
        info, blueprint, attempts = shared.info, restore(shared).blueprint(), self._answers()
        self.trainer = None  # The store keeps the state of one run at a time.
        if not attempts.frame.empty:
            setup = Setup(
                run=info.run,
                trained_at=info.trained_at,
                settings=info.settings,
                catalogue=info.catalogue,
                blueprint=blueprint,
                counts=tuple(flatten(shared.statistics, stage) for stage in blueprint.counts),
                counted=((self.name,) if offer.took_part else (),) * len(blueprint.counts),
                syncs=tuple(
                    SyncRecord(name=name, time=0, members=(self.name,), counted=True)
                    for name in offer.syncs
                ),
            )
            # Judging will find the same fault, and hold the model back.
            with suppress(SiteError), using_threads(info.settings.threads):
                given = self.name, attempts, setup, self.split(), self.store, self._device
                weights = flatten(shared.weights, blueprint.weights)
                self._trainer_type(*given).keep(weights, info.round)
        if self.models.find(info.run) is None:
            self.models.receive(replace(shared, info=info.model_copy(update={"site": self.name})))

    def data_of(self, run: str) -> tuple[Attempts, Split]:
        if self._loaded is None or self._loaded[0] != run:
            self._loaded = self.trainer = None
            if (note := self.check_data(run)).sat_out:
                raise SiteError(note.sat_out, note.detail)
        if self._loaded is None:
            self._snapshot_state, copy = self._snapshot.state(), self._snapshot.load()
            assert copy
            # The snapshot has the roles of its own students only, and so another digest.
            split = self.split()
            split = split if copy.label == f"{run} {split.digest}" else copy.split
            self._loaded = run, copy.attempts, split
        return self._loaded[1:]

    def _has_snapshot(self, run: str) -> bool:
        return (self._snapshot.label() or "").startswith(f"{run} ")

    def newest_answers(self) -> tuple[Attempts, DataWarning | None]:
        """The school's answers now, and any fault that made it use the last good export or none."""
        try:
            attempts, doubt = self._read(not self.has_budget)
        except InputError as error:
            if self.has_budget:
                raise
            return no_answers(), DataWarning(Fault.BAD_DATA, str(error))
        if doubt is None and attempts.frame.empty:
            return attempts, DataWarning(Fault.NO_ANSWERS, "It has no answers yet.")
        return attempts, doubt

    def _admitted(self, attempts: Attempts) -> tuple[Attempts, DataWarning | None]:
        attempts, doubt = self.admitted(attempts)
        few = DataWarning(Fault.NO_ANSWERS, "It has answers of too few students to send anything.")
        return attempts, (doubt or few) if attempts.frame.empty else None

    def _answers(self) -> Attempts:
        """The answers on which to judge a new model. There are none if the export cannot be
        read."""
        try:
            return self._load()
        except InputError as error:
            log.warning("%s", error)
            return no_answers()

    def _sit_out(self, run: str, fault: Fault, detail: str) -> RunNote:
        log.warning("This school sits out run %s. %s", run_name(run), detail)
        return add_note(self._folder, RunNote(run=run, sat_out=fault, detail=detail))
