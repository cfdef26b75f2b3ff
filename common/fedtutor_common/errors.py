"""The errors that users see, and the fixed codes that stand for a site's errors on the wire."""

from enum import StrEnum


class FedtutorError(Exception):
    """Something failed. The message is one line that names the cause and the remedy."""

    exit_status = 1


class InputError(FedtutorError):
    """A file, setting or argument that the user gave is at fault."""

    exit_status = 2


class NoAnswers(InputError):
    """An export is in order, but has no rows yet."""


class Fault(StrEnum):
    """Why a site gave no answer. Only the code leaves a school: error text may quote a record."""

    NO_REPLY = "no_reply"
    NEEDS_SETUP = "needs_setup"
    NEEDS_MODEL = "needs_model"
    OUT_OF_STEP = "out_of_step"
    ROUND_REPLAYED = "round_replayed"
    TOO_FEW_SITES = "too_few_sites"
    DISK_FULL = "disk_full"
    NOT_FINITE = "not_finite"
    OUT_OF_RANGE = "out_of_range"
    WRONG_SHAPE = "wrong_shape"
    BAD_MESSAGE = "bad_message"
    OTHER_VERSION = "other_version"
    BAD_DATA = "bad_data"
    NO_ANSWERS = "no_answers"
    EXPORT_CUT_OFF = "export_cut_off"
    EXPORT_CHANGED = "export_changed"
    CONSTANT_OUTCOMES = "constant_outcomes"
    CONTRADICTS_MODEL = "contradicts_model"
    HUGE_UPDATE = "huge_update"
    NO_CODE = "no_code"
    MISSING_EXTRA = "missing_extra"
    MODEL_NOT_ALLOWED = "model_not_allowed"
    STRATEGY_NOT_ALLOWED = "strategy_not_allowed"
    TENSOR_NOT_SHARED = "tensor_not_shared"
    MASKING_REQUIRED = "masking_required"
    NOISE_REQUIRED = "noise_required"
    UNKNOWN_PEER = "unknown_peer"
    NOT_PINNED = "not_pinned"
    TOO_MUCH_WORK = "too_much_work"
    PRIVACY_UNSUPPORTED = "privacy_unsupported"
    SETTING_IGNORED = "setting_ignored"
    BUDGET_SPENT = "budget_spent"
    BAD_POLICY = "bad_policy"
    GROUP_TOO_SMALL = "group_too_small"
    INTERNAL = "internal"

    @property
    def explanation(self) -> str:
        """The cause and the remedy, to follow the site's name."""
        return _EXPLANATIONS[self]

    @property
    def temporary(self) -> bool:
        """Whether a run should wait and ask again."""
        return self in _TEMPORARY

    @property
    def sits_out(self) -> bool:
        """Whether the fault is in the school's own data or update, and keeps it out of the whole
        run."""
        return self in _SITTING_OUT


_SITTING_OUT = {
    Fault.BAD_DATA,
    Fault.NO_ANSWERS,
    Fault.EXPORT_CUT_OFF,
    Fault.EXPORT_CHANGED,
    Fault.CONSTANT_OUTCOMES,
    Fault.CONTRADICTS_MODEL,
    Fault.HUGE_UPDATE,
}

_TEMPORARY = {
    Fault.NO_REPLY,
    Fault.NEEDS_SETUP,
    Fault.NEEDS_MODEL,
    Fault.OUT_OF_STEP,
    Fault.ROUND_REPLAYED,
    Fault.DISK_FULL,
    Fault.BAD_POLICY,  # A school that is editing its policy should not fail the run.
}

_EXPLANATIONS = {
    Fault.NO_REPLY: "did not answer before the deadline",
    Fault.NEEDS_SETUP: "has restarted and needs the run's set-up again",
    Fault.NEEDS_MODEL: "does not have this model yet",
    Fault.OUT_OF_STEP: "lost its place in a masked sum, probably by restarting",
    Fault.ROUND_REPLAYED: "already helped to unmask this round with other members",
    Fault.TOO_FEW_SITES: (
        "requires more sites in a sum (three, unless its policy.toml sets `min_sites`); approve "
        "more schools, or have more of them train in a round"
    ),
    Fault.DISK_FULL: "has no disk space left for its state",
    Fault.NOT_FINITE: "computed an update that is not finite; lower the learning rate",
    Fault.OUT_OF_RANGE: "computed a value too large for a sum; lower the learning rate",
    Fault.WRONG_SHAPE: "sent a vector of the wrong shape; install the same version everywhere",
    Fault.BAD_MESSAGE: "exchanged a malformed or oversized message",
    Fault.OTHER_VERSION: "runs another version of fedtutor; install the same version everywhere",
    Fault.BAD_DATA: "cannot use its data; the school can run `fedtutor site check`",
    Fault.NO_ANSWERS: "has no answers yet",
    Fault.EXPORT_CUT_OFF: (
        "has an export that looks cut off; the school can run `fedtutor site check`"
    ),
    Fault.EXPORT_CHANGED: (
        "has an export that contradicts its last one; the school can run `fedtutor site check`"
    ),
    Fault.CONSTANT_OUTCOMES: (
        "has an export in which every answer has the same outcome; the school can run "
        "`fedtutor site check`"
    ),
    Fault.CONTRADICTS_MODEL: (
        "has answers that contradict the current model, as swapped outcomes or shuffled ids do; "
        "the school can run `fedtutor site models`"
    ),
    Fault.HUGE_UPDATE: (
        "computed an update that would wreck the model, and did not send it; "
        "if other schools did too, lower the learning rate"
    ),
    Fault.NO_CODE: "has no student code in a known language, which this model needs",
    Fault.MISSING_EXTRA: "lacks srcML; install `fedtutor[srcml]` there or use --parser tree-sitter",
    Fault.MODEL_NOT_ALLOWED: "does not allow this model in its policy",
    Fault.STRATEGY_NOT_ALLOWED: "does not allow this strategy in its policy",
    Fault.TENSOR_NOT_SHARED: "was asked for tensors other than those that the model shares",
    Fault.MASKING_REQUIRED: "sends nothing unmasked; turn secure aggregation on",
    Fault.NOISE_REQUIRED: "sends no exact counts and names none of its own ids; turn `exact` off",
    Fault.UNKNOWN_PEER: "was offered a peer whose key it has not pinned or cannot verify",
    Fault.NOT_PINNED: "is left out until the schools that pin their peers add its fingerprint",
    Fault.TOO_MUCH_WORK: (
        "was asked for more rounds, epochs, parameters or threads than its policy allows; "
        "ask for less, or the school can raise [limits] in policy.toml"
    ),
    Fault.PRIVACY_UNSUPPORTED: (
        "requires differential privacy, which this model or personalisation does not offer"
    ),
    Fault.SETTING_IGNORED: (
        "trains under differential privacy, which sets its own steps; leave learning_rate, "
        "optimizer, local_epochs, batch_size, weight_decay and anneal at their defaults"
    ),
    Fault.BUDGET_SPENT: "has spent its privacy budget",
    Fault.BAD_POLICY: "cannot read its policy file; the school can run `fedtutor site check`",
    Fault.GROUP_TOO_SMALL: (
        "has too few students to send anything unmasked; turn secure aggregation on"
    ),
    Fault.INTERNAL: "failed; the detail is in the school's own log",
}


class SiteError(FedtutorError):
    """A site cannot or will not do what was asked. `detail` stays at the school."""

    def __init__(self, fault: Fault, detail: str = "") -> None:
        super().__init__(detail or f"The site {fault.explanation}.")
        self.fault = fault
        if fault == Fault.NO_CODE:
            self.exit_status = InputError.exit_status
