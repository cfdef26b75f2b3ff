"""The model registry. A model's module is imported when it is first built."""

import pkgutil
from collections.abc import Sequence

import torch

from fedtutor_client.models.contract import Model
from fedtutor_common.catalogue import Catalogue
from fedtutor_common.errors import InputError
from fedtutor_common.modelfile import ModelFile
from fedtutor_common.settings import RunSettings

REGISTRY = {
    "tutor": "tutor:Tutor",
    "recommender": "recommender:Recommender",
    "dkt": "dkt:Dkt",
    "tfidf-dkt": "tfidf_dkt:TfidfDkt",
    "code-dkt": "code_dkt:CodeDkt",
    "sann-dkt": "sann_dkt:SannDkt",
    "srcml-dkt": "code_dkt:SrcmlDkt",
}


def build(settings: RunSettings, catalogue: Catalogue, students: Sequence[str] = ()) -> Model:
    """An untrained model. Its shared weights follow from the settings and the catalogue alone."""
    torch.set_num_threads(settings.threads)
    torch.manual_seed(settings.seed)
    kind: type[Model] = pkgutil.resolve_name(f"{__name__}.{REGISTRY[settings.model]}")
    return kind(settings, catalogue, students)


def restore(stored: ModelFile) -> Model:
    """The federation's model or a school's own copy, ready to predict."""
    model = build(stored.info.settings, stored.info.catalogue, stored.info.students)
    if not model.shared_layout().keys() <= stored.weights.keys():
        raise InputError(f"The model file of run {stored.info.run} lacks some of its tensors.")
    model.statistics = stored.statistics
    model.load_arrays(stored.weights)
    return model.eval()
