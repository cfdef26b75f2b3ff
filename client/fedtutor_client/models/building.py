"""Build a model from settings or a stored file. A model's module is imported at first use."""

import pkgutil
from collections.abc import Sequence

from fedtutor_client.models.contract import Model
from fedtutor_client.models.torch_state import seeded
from fedtutor_common.errors import Fault, InputError, SiteError
from fedtutor_common.protocol.catalogue import Catalogue
from fedtutor_common.protocol.modelfile import ModelFile
from fedtutor_common.settings.models import ModelSpec
from fedtutor_common.settings.plugins import MODELS, spec_for
from fedtutor_common.settings.run import RunSettings


def build(settings: RunSettings, catalogue: Catalogue, students: Sequence[str] = ()) -> Model:
    """Build an untrained model for a run, whose model version must be the installed one.

    The shared weights depend only on the settings and the catalogue. The arguments are `Model`'s.
    """
    if settings.model_version != MODELS[settings.model].version:
        raise SiteError(Fault.OTHER_VERSION, f"Another version of {settings.model} is installed.")
    return build_any_version(settings, catalogue, students)


def upgraded_to_installed_version(stored: ModelFile) -> ModelFile:
    """Return `stored`, upgraded if necessary to the installed version of its model."""
    spec, version = spec_for(stored.info.settings), stored.info.settings.model_version
    if version > spec.version:
        raise InputError(
            f"The model of run {stored.info.run} is from a later version of {spec.name}; "
            "upgrade it."
        )
    return stored if version == spec.version else _implementation(spec).upgraded(stored)


def restore(stored: ModelFile) -> Model:
    """Load the federation's model or a school's own copy from its file, ready to predict."""
    stored = upgraded_to_installed_version(stored)
    model = build_any_version(stored.info.settings, stored.info.catalogue, stored.info.students)
    if not model.shared_layout().keys() <= stored.weights.keys():
        raise InputError(f"The model file of run {stored.info.run} lacks some of its tensors.")
    model.statistics, model.answers_until = stored.statistics, stored.info.answers_until
    model.load_arrays(stored.weights)
    return model.eval()


def build_any_version(
    settings: RunSettings, catalogue: Catalogue, students: Sequence[str] = ()
) -> Model:
    """Build an untrained model, as `build` does, but of any version that can be read here."""
    kind = _implementation(spec_for(settings))
    with seeded(settings.seed):
        return kind(settings, catalogue, students)


def _implementation(spec: ModelSpec) -> type[Model]:
    given = spec.implementation
    kind = pkgutil.resolve_name(given) if isinstance(given, str) else given
    if not issubclass(kind, Model):
        raise InputError(f"{kind.__name__} is not a subclass of fedtutor.Model.")
    return kind
