"""What a coordinator asks of a school in a sync, and how it publishes the ledger's totals."""

from typing import Literal

from pydantic import Field

from fedtutor_common.errors import Fault
from fedtutor_common.protocol.arrays import Layout
from fedtutor_common.protocol.bloom_filters import MOST_FILTERS, BloomFilter
from fedtutor_common.protocol.catalogue import Catalogue
from fedtutor_common.protocol.ledger import LedgerRows, SyncRecord
from fedtutor_common.protocol.messages import Blueprint, Setup
from fedtutor_common.protocol.run_names import RunId
from fedtutor_common.schema import Identifier, Schema
from fedtutor_common.scoring.gain import GAIN_SIZE
from fedtutor_common.settings.loading import load_settings

SKILLS, QUESTIONS = "skill evidence", "question evidence"
"""The tables that schools are sent. `tutor` has them among its statistics, by the same names."""
EVIDENCE_COLUMNS = 17
OPTIONS, OPTION_COLUMNS = "option counts", 52
"""Schools are sent this table too. It counts who chose each listed option of a question."""
FEWEST_NEW_STUDENTS = {OPTIONS: 160}
"""Its noise is far larger than the others', so a row waits for this many."""
GAIN = "gain"


def sync_setup(sync: str, catalogue: Catalogue) -> Setup:
    """For the sums of a sync that is part of no run."""
    tables: Layout = {
        SKILLS: (catalogue.skill_rows, EVIDENCE_COLUMNS),
        QUESTIONS: (catalogue.problem_rows, EVIDENCE_COLUMNS),
        OPTIONS: (catalogue.problem_rows, OPTION_COLUMNS),
        GAIN: (GAIN_SIZE,),
    }
    blueprint = Blueprint(
        weights={},
        counts=(tables,),
        student_columns={SKILLS: 0, QUESTIONS: 0, OPTIONS: 0},
        rows_by={SKILLS: "skill", QUESTIONS: "problem", OPTIONS: "problem"},
    )
    return Setup(
        run=sync,
        settings=load_settings(),
        catalogue=catalogue,
        blueprint=blueprint,
        protections=("default",),
        trains=False,
    )


class OpenSync(Schema):
    """Read the newest answers, and check them."""

    kind: Literal["open sync"] = "open sync"
    sync: RunId
    own_syncs: tuple[SyncRecord, ...]
    """The ledger's entries that this school has a part in."""


class SyncOpened(Schema):
    kind: Literal["sync opened"] = "sync opened"
    sends: bool
    """It takes part in the sums. Otherwise it only receives the totals."""
    has_new_answers: bool = False
    ids_digest: str = Field(default="", max_length=64)
    """It changes when the school's skills and problems do. Only the school can make it."""
    fault: Fault | None = None
    """Why some answers, or all, stay at the school."""


class DeclareCommonIds(Schema):
    """Name the skills and problems that pass all `filters`, which another school has too."""

    kind: Literal["name ids"] = "name ids"
    sync: RunId
    filters: tuple[BloomFilter, ...] = Field(min_length=1, max_length=MOST_FILTERS)


class Publish(Schema):
    """The ledger's totals. It may be sent any number of times."""

    kind: Literal["publish"] = "publish"
    revision: Identifier
    since: Identifier | None
    """`tables` have only the rows that changed after this revision. Without it, they have all."""
    synced_at: float
    tables: dict[str, LedgerRows]
    own_syncs: tuple[SyncRecord, ...]


class Published(Schema):
    kind: Literal["published"] = "published"
    is_current: bool
    """If not, the school lacks the earlier revision, and needs all rows."""
