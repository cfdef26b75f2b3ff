from collections import Counter

import numpy as np
import pytest

from fedtutor_common.aggregation import fixedpoint
from fedtutor_common.protocol.bloom_filters import hashes_of, ids_in_all_filters
from fedtutor_common.protocol.messages import DeclareIds, SiteReport
from fedtutor_common.settings.loading import load_settings
from fedtutor_server.aggregation.backend import SumResult
from fedtutor_server.aggregation.common_ids import with_id_filters


class Holding:
    def __init__(self, ids):
        self.hashed, self.totals = {site: hashes_of(own) for site, own in ids.items()}, []

    def add_up(self, sites, setup, task, *, quorum):
        reports = dict.fromkeys(sites, SiteReport())
        if task.filter_shape is None:
            return SumResult({"ids": sum(map(len, self.hashed.values()))}, reports)
        left = [own[ids_in_all_filters(own, task.filters)] for own in self.hashed.values()]
        total = sum(
            fixedpoint.encode(task.filter_shape.marked(own, len(task.filters))) for own in left
        )
        self.totals.append(task.filter_shape.counts(fixedpoint.decode(total)))
        return SumResult({"cells": fixedpoint.decode(total)}, reports)


def sieves_for(backend):
    request = DeclareIds(run="r", settings=load_settings(), ids=True)
    return with_id_filters(request, backend, list(backend.hashed), 2).filters


@pytest.mark.parametrize(
    ("sites", "each", "of"),
    [(2, 0, 1), (3, 5, 5), (3, 20_000, 10**9), (7, 3000, 20_000), (300, 50, 30_000), (1024, 3, 3)],
)
def test_exactly_the_ids_of_two_sites_or_more_pass(sites, each, of):
    rng = np.random.default_rng(0)
    ids = {f"s{n}": [str(i) for i in rng.choice(of, each, replace=False)] for n in range(sites)}
    holders = Counter(i for own in ids.values() for i in own)
    filters = sieves_for(backend := Holding(ids))
    for site, own in ids.items():
        passed = [own[place] for place in ids_in_all_filters(backend.hashed[site], filters)]
        assert passed == [i for i in own if holders[i] > 1]
    assert len(filters) <= 5


def test_the_sums_seldom_confirm_a_guess_at_one_sites_own_id():
    """They do if it stays in play until a sieve with many hashes."""
    own = [f"own-{n}" for n in range(2000)]
    common = [f"common-{n}" for n in range(2000)]
    backend = Holding({"a": own + common, "b": common, "c": common})
    filters = sieves_for(backend)
    assert len(ids_in_all_filters(hashes_of(own), filters[:2])) < 0.1 * len(own)
    assert (backend.totals[0] > 0).mean() > 0.4
