"""The dashboard's forms. The guard in front of them lets only the acting token post."""

import tomllib
from functools import partial
from pathlib import Path
from typing import Annotated

from fastapi import Depends, FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, Response
from pydantic import ConfigDict, Field, StringConstraints

from fedtutor_common.errors import FedtutorError, InputError
from fedtutor_common.protocol.catalogue import Catalogue
from fedtutor_common.schema import Schema
from fedtutor_common.settings.loading import load_settings
from fedtutor_server.admin import invitations
from fedtutor_server.admin.folder import ServerHome
from fedtutor_server.jobs import control
from fedtutor_server.monitoring.acts import Acts

BODY_LIMITS = dict.fromkeys(("/api/acts/start", "/api/acts/schedule"), 32 * 2**20)
"""These may carry a curriculum."""

Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200)]
Done = dict[str, str]


class ActForm(Schema):
    model_config = ConfigDict(defer_build=False)  # FastAPI warns of a body that is built late.


class SiteForm(ActForm):
    name: Text


class ApprovalForm(SiteForm):
    fingerprint: Text


class RunForm(ActForm):
    run: Text
    """Required, so that a page that is out of date cannot act on a later run."""


class SyncForm(ActForm):
    number: Annotated[int, Field(ge=1, lt=2**63)]


class TrainingForm(ActForm):
    model: Text | None = None
    rounds: int | None = None
    groups: list[Text] | None = None
    curriculum: str | None = None
    """The text of the file."""

    def settings(self) -> control.Settings:
        chosen = self.model_dump(include={"model", "rounds", "groups"}, exclude_none=True)
        return partial(load_settings, None, **chosen)

    def catalogue(self) -> Catalogue | None:
        if self.curriculum is None:
            return None
        try:
            return Catalogue.checked(tomllib.loads(self.curriculum), "The curriculum")
        except tomllib.TOMLDecodeError as error:
            raise InputError(f"The curriculum is not TOML: {error}.") from None


class StartForm(TrainingForm):
    start_from: Text | None = None


class ScheduleForm(TrainingForm):
    every: Text
    at: Text | None = None


def add_act_routes(app: FastAPI, folder: Path) -> None:
    def acts_of(request: Request) -> Acts:
        address = request.client.host if request.client else "an unknown address"
        return Acts(folder, f"dashboard, from {address}")

    asked = Depends(acts_of)

    @app.exception_handler(FedtutorError)
    def refused(request: Request, error: FedtutorError) -> Response:
        return JSONResponse({"detail": str(error)}, 400 if isinstance(error, InputError) else 500)

    @app.exception_handler(RequestValidationError)
    def malformed(request: Request, error: RequestValidationError) -> Response:
        first = error.errors()[0]
        detail = f"{first['loc'][-1]!r}: {first['msg']}."
        return JSONResponse({"detail": detail}, 422)

    @app.post("/api/acts/invite")
    def invite(form: SiteForm, acts: Acts = asked) -> Done:
        invitation, file = (
            acts.invite(form.name),
            invitations.file_name(ServerHome(folder), form.name),
        )
        done = f"Send {file} to {form.name}. It works once, and you approve the school afterwards."
        return {"done": done, "file": file, "content": invitation}

    @app.post("/api/acts/approve")
    def approve(form: ApprovalForm, acts: Acts = asked) -> Done:
        return {"done": acts.approve(form.name, form.fingerprint)}

    @app.post("/api/acts/revoke")
    def revoke(form: SiteForm, acts: Acts = asked) -> Done:
        return {"done": acts.revoke(form.name)}

    @app.post("/api/acts/start")
    def start(form: StartForm, acts: Acts = asked) -> Done:
        run = acts.start(form.settings(), form.catalogue(), form.start_from)
        return {"done": f"Queued run {run.name}."}

    @app.post("/api/acts/stop")
    def stop(form: RunForm, acts: Acts = asked) -> Done:
        return {"done": acts.stop(form.run)}

    @app.post("/api/acts/schedule")
    def schedule(form: ScheduleForm, acts: Acts = asked) -> Done:
        return {"done": acts.schedule(form.every, form.at, form.settings(), form.catalogue())}

    @app.post("/api/acts/unschedule")
    def unschedule(acts: Acts = asked) -> Done:
        return {"done": acts.cancel_schedule()}

    @app.post("/api/acts/sync")
    def sync(acts: Acts = asked) -> Done:
        return {"done": f"Queued sync {acts.sync().number}."}

    @app.post("/api/acts/withdraw-sync")
    def withdraw_sync(form: SyncForm, acts: Acts = asked) -> Done:
        return {"done": acts.withdraw_sync(form.number)}

    @app.post("/api/acts/withdraw")
    def withdraw(form: RunForm, acts: Acts = asked) -> Done:
        return {"done": acts.withdraw(form.run)}
