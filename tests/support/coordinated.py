"""A real runner, and real gates over real site folders, all in this process."""

from dataclasses import replace

import numpy as np

from fedtutor_client.connection.agent import live_site
from fedtutor_client.data.exports.writing import write
from fedtutor_client.data.table import SKILL_SEPARATOR
from fedtutor_client.folder import MODEL_FILE, SiteHome
from fedtutor_client.privacy.gate import Gate
from fedtutor_client.training.school_models import SchoolModels
from fedtutor_common.protocol.modelfile import ModelFile
from fedtutor_common.protocol.transport import new_key
from fedtutor_common.settings.loading import load_settings
from fedtutor_server.admin.folder import ServerHome
from fedtutor_server.jobs import control
from fedtutor_server.jobs.history import ENDED
from fedtutor_server.jobs.runner import Runner
from fedtutor_server.jobs.store import RunStore
from tests.support.gated import MemoryLink
from tests.support.network import wait_for


def edited(attempts, **columns):
    return replace(attempts, frame=attempts.frame.assign(**columns))


def swapped(attempts):
    return edited(attempts, correct=~attempts.frame["correct"])


def own_ids(attempts, mark="own"):
    """The same answers, at a school whose skills and problems no other school has."""

    def marked(ids):
        return SKILL_SEPARATOR.join(f"{mark}-{each}" for each in ids.split(SKILL_SEPARATOR))

    columns = {c: attempts.frame[c].cat.rename_categories(marked) for c in ("problem", "skills")}
    return replace(edited(attempts, **columns), skill_names={})


def shuffled_problems(attempts):
    problem = attempts.frame["problem"]
    names = np.random.default_rng(0).permutation(problem.cat.categories)
    return edited(attempts, problem=problem.cat.rename_categories(names))


def multiply_updates(site, factor, *, checked):
    """As a faulty installation would. Unless `checked`, its own check misses it too."""
    contribute = site.contribute

    def multiplied(setup, task):
        part = contribute(setup, task)
        if "update" not in part.arrays:
            return part
        return replace(part, arrays=part.arrays | {"update": factor * part.arrays["update"]})

    site.contribute = multiplied
    if not checked:
        site.check_update = lambda *_: None


class FolderLink(MemoryLink):
    """Each site reads `export.csv` in its folder, as an agent would."""

    def restart(self, name):
        folder = self.folder / name
        if not (folder / "site.toml").exists():
            config = f'name = "{name}"\nhost = "hub"\nport = 1\ndata = "export.csv"\n'
            (folder / "site.toml").write_text(config)
            self.export(name, self.data[name])
        self.sites[name] = site = live_site(SiteHome(folder))
        self.gates[name] = Gate(site, folder=folder, key=self.keys[name], coordinator="hub:9092")

    def export(self, name, attempts):
        """None stands for an export that has no answers yet."""
        path = self.folder / name / "export.csv"
        path.write_text("") if attempts is None else write(attempts, path)

    def approve(self, name, attempts, policy=""):
        self.data[name], self.keys[name] = attempts, new_key()
        self.set_policy(name, policy)
        self.restart(name)


class Coordinator:
    def __init__(self, link, **settings):
        """`settings` are those of every run, unless it says otherwise."""
        self.link, self.settings, folder = link, {"exact": True} | settings, link.folder / "server"
        if not folder.exists():
            ServerHome.create(folder, "localhost", 9092)
        self.store = RunStore(folder)
        self.restart()

    def restart(self):
        self.runner = Runner(self.store.folder, self.link)

    def queue(self, start_from=None, *, curriculum=None, **changes):
        def settings(earlier):
            return load_settings(None, earlier, **self.settings | changes)

        return control.start(self.store, settings, curriculum=curriculum, start_from=start_from).id

    def until(self, run_id, condition=lambda run: run.phase in ENDED):
        def reached():
            while self.runner.work() and not condition(self.store.run(run_id)):
                pass
            return condition(self.store.run(run_id))

        wait_for(reached, 600)
        return self.store.run(run_id)

    def train(self, start_from=None, **changes):
        return self.until(self.queue(start_from, **changes))

    def weights(self, run_id):
        return ModelFile.load(self.store.model_path(run_id)).weights

    def models(self, site):
        return SchoolModels(self.link.folder / site)

    def holds(self, site, run_id):
        return self.models(site).find(run_id) is not None

    def in_use(self):
        """The name of the run whose model each school's teachers see."""
        paths = {site: self.link.folder / site / MODEL_FILE for site in self.link.members()}
        return {site: ModelFile.load(p).info.name for site, p in paths.items() if p.exists()}
