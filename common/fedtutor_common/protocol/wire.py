"""Every message between the coordinator and a site, and the envelope that it travels in."""

from typing import Annotated, Literal, Self, TypeVar

import msgpack
from pydantic import Field, ValidationError

from fedtutor_common.errors import Fault, SiteError
from fedtutor_common.protocol.arrays import RingVector
from fedtutor_common.protocol.between_runs import (
    AskForNewAnswers,
    CheckData,
    DataChecked,
    DeliverModel,
    ModelReceipt,
    NewAnswersReply,
)
from fedtutor_common.protocol.masked_sums import Boxes, MaskingReply, MaskingRequest
from fedtutor_common.protocol.messages import (
    BuildInitialModel,
    DeclareIds,
    IdDeclaration,
    InitialModel,
    Setup,
    SiteReport,
    Task,
    pack,
    unpack,
)
from fedtutor_common.protocol.syncs import (
    DeclareCommonIds,
    OpenSync,
    Publish,
    Published,
    SyncOpened,
)
from fedtutor_common.protocol.transport import MAX_MESSAGE_BYTES, VERSION
from fedtutor_common.schema import Identifier, Schema

PROTOCOL = "fedtutor/" + ".".join(VERSION.split(".")[:2])
"""Releases that differ only in their last number have the same messages and the same models."""


class Contribute(Schema):
    """Ask a site for its part of a sum."""

    kind: Literal["contribute"] = "contribute"
    setup: Identifier
    """The digest of the set-up."""
    task: Task
    boxes: Boxes | None
    """What the site needs in order to mask its part. None asks for an unmasked part."""


class SumPart(Schema):
    kind: Literal["part"] = "part"
    vector: RingVector
    report: SiteReport


class SiteRefusal(Schema):
    kind: Literal["refusal"] = "refusal"
    fault: Fault


SyncMessage = OpenSync | DeclareCommonIds | Publish
RequestBody = (
    AskForNewAnswers
    | CheckData
    | DeclareIds
    | BuildInitialModel
    | Contribute
    | DeliverModel
    | SyncMessage
    | MaskingRequest
)
ReplyBody = (
    NewAnswersReply
    | DataChecked
    | IdDeclaration
    | InitialModel
    | SumPart
    | ModelReceipt
    | SyncOpened
    | Published
    | SiteRefusal
    | MaskingReply
)
ReplyT = TypeVar("ReplyT", bound=ReplyBody)


class _Envelope(Schema):
    protocol: str = PROTOCOL

    def to_bytes(self) -> bytes:
        packed = pack(self)
        if len(packed) > MAX_MESSAGE_BYTES:
            raise SiteError(Fault.BAD_MESSAGE, "A message is too large; use a smaller model.")
        return packed

    @classmethod
    def from_bytes(cls, packed: bytes) -> Self:
        if len(packed) > MAX_MESSAGE_BYTES:
            raise SiteError(Fault.BAD_MESSAGE, "A message is too large.")
        try:
            values = unpack(packed)
            if not isinstance(values, dict) or "protocol" not in values:
                raise ValueError("there is no envelope")
            if values["protocol"] != PROTOCOL:
                raise SiteError(Fault.OTHER_VERSION)
            return cls.model_validate(values)
        except ValidationError as error:
            raise SiteError(Fault.BAD_MESSAGE, repr(error.errors()[0]["loc"])[:200]) from None
        except (ValueError, TypeError, msgpack.UnpackException):
            raise SiteError(Fault.BAD_MESSAGE) from None


class RequestEnvelope(_Envelope):
    body: Annotated[RequestBody, Field(discriminator="kind")]
    setup: Setup | None = None
    """For a site that may not have it."""


class ReplyEnvelope(_Envelope):
    body: Annotated[ReplyBody, Field(discriminator="kind")]
