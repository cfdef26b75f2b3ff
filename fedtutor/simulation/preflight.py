"""Whether a run's settings fit its data, where one process sees both."""

import logging
from collections.abc import Sized

from fedtutor_client.data.split import Split
from fedtutor_client.privacy.policy import Privacy, require_private
from fedtutor_common.errors import InputError, SiteError
from fedtutor_common.settings.plugins import MODELS
from fedtutor_common.settings.run import RunSettings


def require_settings_fit_data(settings: RunSettings, sites: Sized, split: Split) -> None:
    if (settings.min_sites or 0) > len(sites):
        raise InputError(
            f"min_sites is {settings.min_sites}, and there are {len(sites)} sites; lower it."
        )
    if MODELS[settings.model].predicts_mastery and split.fixed is not None:
        logging.getLogger(__name__).warning(
            "%s holds out (student, skill) pairs, so the roles in --split are not used.",
            settings.model,
        )


def require_settings_allow_dp(settings: RunSettings, epsilon: float) -> None:
    """Refuse what a school with this budget would."""
    Privacy.checked({"epsilon": epsilon}, "--epsilon")
    if not settings.secure_aggregation:
        raise InputError("--epsilon shares the noise, which needs secure_aggregation.")
    try:
        require_private(settings)
    except SiteError as error:
        raise InputError(f"--epsilon: {error}") from None
