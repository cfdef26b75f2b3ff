"""Real gates behind a link that lives in memory, keeps every message and can lose any of them."""

import numpy as np
import pandas as pd

from fedtutor_client.data.split import Split
from fedtutor_client.data.table import COLUMNS, Attempts
from fedtutor_client.privacy.gate import Gate
from fedtutor_client.training.live_site import LiveSite
from fedtutor_client.training.local_trainer import Contribution
from fedtutor_common.protocol.arrays import size_of, unflatten
from fedtutor_common.protocol.messages import SiteReport, unpack
from fedtutor_common.protocol.transport import new_key
from fedtutor_common.protocol.wire import ReplyEnvelope, RequestEnvelope
from fedtutor_common.settings.loading import load_settings
from fedtutor_server.aggregation.remote import Remote
from fedtutor_server.training import rounds
from fedtutor_server.training.ledger import Ledger


def answers(students, *, seed=0, each=8, prefix="s"):
    rng = np.random.default_rng(seed)
    student = np.repeat(np.arange(students), each)
    problem = rng.integers(8, size=len(student))
    chance = 1 / (1 + np.exp(problem / 2 - 2 - rng.normal(size=students)[student]))
    frame = pd.DataFrame(
        {
            "student": [f"{prefix}{seed}-{number:04}" for number in student],
            "problem": [f"p{number}" for number in problem],
            "skills": [f"k{number // 2}" for number in problem],
            "correct": rng.random(len(student)) < chance,
        }
    )
    return Attempts(frame.astype({name: COLUMNS[name] for name in frame}))


LENIENT = {"min_sites": "2", "allow_exact": "true"}
"""Most tests have too few students for a noised score, and too few schools to lose one of three."""


def lenient(policy=""):
    return "".join(f"{k} = {v}\n" for k, v in LENIENT.items() if k not in policy) + policy


class MemoryLink:
    def __init__(self, folder, data, *, policy="", split=None, site_type=LiveSite, strict=False):
        """Unless `strict`, every policy is made `lenient`."""
        self.strict = strict
        self.folder, self.data, self.split, self.site_type = folder, data, split, site_type
        self.keys = {name: new_key() for name in data}
        self.gates, self.sites, self.offline = {}, {}, set()
        self.requests, self.replies, self.kinds = [], [], []
        self.tamper = lambda site, kind, reply: reply
        """Returns what the coordinator gets in place of a reply: None loses it."""
        for name in data:
            self.set_policy(name, policy)
            self.restart(name)

    def set_policy(self, name, text):
        (self.folder / name).mkdir(parents=True, exist_ok=True)
        (self.folder / name / "policy.toml").write_text(text if self.strict else lenient(text))

    def restart(self, name):
        folder = self.folder / name
        self.sites[name] = site = self.site_type(
            name,
            folder,
            lambda checks: (self.data[name], None),
            split=lambda: self.split or Split(),
        )
        self.gates[name] = Gate(site, folder=folder, key=self.keys[name], coordinator="hub:9092")

    def members(self):
        return sorted(self.data)

    def online(self):
        return sorted(self.data.keys() - self.offline)

    def exchange(self, requests, timeout_seconds):
        kind = unpack(next(iter(requests.values())))["body"]["kind"]
        self.kinds.append(kind)
        arrived = {}
        for site in sorted(requests.keys() - self.offline):
            reply = self.gates[site].handle(requests[site])
            self.requests.append((site, requests[site]))
            self.replies.append((site, reply))
            if (reply := self.tamper(site, kind, reply)) is not None:
                arrived[site] = reply
        return arrived.items()

    def ask(self, site, question, setup=None):
        request = RequestEnvelope(body=question, setup=setup).to_bytes()
        return ReplyEnvelope.from_bytes(self.gates[site].handle(request)).body

    def sent(self, site, kind):
        bodies = [
            ReplyEnvelope.from_bytes(reply).body for name, reply in self.replies if name == site
        ]
        return [body for body in bodies if isinstance(body, kind)]


class NumberSite(LiveSite):
    """Adds its own known numbers to every sum, so that a total shows who is in it."""

    def contribute(self, setup, task):
        layout = task.layout(setup)
        return Contribution(unflatten(numbers(self.name, size_of(layout)), layout), SiteReport())

    def check_update(self, setup, task, part):
        pass


def numbers(site, size):
    return np.random.default_rng(list(site.encode())).normal(size=size) * 100


def prepared(link, **settings):
    """A backend, a set-up with its counts, and the first weights, for a small model."""
    small = {"model": "dkt", "rounds": 3, "exact": True, "tracing": {"hidden_size": 4}}
    remote = Remote(link)
    setup, progress = rounds.prepare("run-1", load_settings(**small | settings), remote)
    while rounds.needs_counts(setup):
        setup = rounds.count(setup, remote, Ledger())
    return remote, setup, progress


def lose(*losses):
    """For `MemoryLink.tamper`: the replies to these (site, kind of request) never arrive."""
    return lambda site, kind, reply: None if (site, kind) in losses else reply
