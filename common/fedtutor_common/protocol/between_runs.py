"""What a coordinator asks of a site outside the round loop. Every answer is a fixed code."""

from typing import Literal, Self

from pydantic import Field, model_validator

from fedtutor_common.errors import Fault
from fedtutor_common.protocol.modelfile import SharedModel
from fedtutor_common.protocol.run_names import RunId
from fedtutor_common.schema import Identifier, Schema
from fedtutor_common.scoring.verdicts import Decision, Verdict
from fedtutor_common.settings.run import RunSettings


class AskForNewAnswers(Schema):
    """Ask whether the site's answers have changed since it trained in run `since`."""

    kind: Literal["poll"] = "poll"
    since: RunId | None


class NewAnswersReply(Schema):
    kind: Literal["news"] = "news"
    has_new_answers: bool | None
    """None from a site with a privacy budget."""
    sits_out: Fault | None = None
    """Why the site could not take part in a run now."""


class CheckData(Schema):
    """Copy the export for this run and check it, also against the `current` model."""

    kind: Literal["screen"] = "screen"
    run: RunId
    settings: RunSettings
    current: SharedModel | None


class DataChecked(Schema):
    kind: Literal["screened"] = "screened"
    sits_out: Fault | None


class ModelOffer(Schema):
    """A run's model, for the school to judge."""

    run: RunId
    verdict: Verdict
    took_part: bool
    """The site's own answers went into the model."""
    syncs: tuple[Identifier, ...] = ()
    """The syncs in the model's totals to which the site added a part."""
    model: SharedModel | None = None
    """Sent only to a site that has answered `NEEDS_MODEL`."""

    @model_validator(mode="after")
    def _is_of_the_run(self) -> Self:
        if self.model and self.model.info.run != self.run:
            raise ValueError("the model is of another run")
        return self


class DeliverModel(Schema):
    """The current model and the withdrawn ones. It is safe to send more than once."""

    kind: Literal["deliver"] = "deliver"
    offer: ModelOffer | None
    withdrawn: tuple[RunId, ...] = Field(max_length=100_000)


class ModelReceipt(Schema):
    kind: Literal["receipt"] = "receipt"
    decision: Decision | None
    """None if nothing was offered."""
