"""import-linter holds the layers. This holds the rest of the layout in docs/architecture.md."""

import pytest

from tests.support.manual import ROOT


@pytest.mark.parametrize(
    "package",
    ["fedtutor", "common/fedtutor_common", "client/fedtutor_client", "server/fedtutor_server"],
)
def test_a_package_has_at_most_four_loose_modules(package):
    assert 0 < len(list((ROOT / package).glob("*.py"))) <= 4
