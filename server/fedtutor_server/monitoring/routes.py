"""The addresses at which the coordinator is watched. None of them changes anything."""

from collections.abc import Mapping
from pathlib import Path

from fastapi import FastAPI, HTTPException, Request
from fastapi.responses import FileResponse, HTMLResponse, JSONResponse, Response
from fastapi.staticfiles import StaticFiles
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, CollectorRegistry, generate_latest
from pydantic import NonNegativeInt

from fedtutor_common.documents import document
from fedtutor_common.settings.plugins import MODELS
from fedtutor_server.monitoring import views
from fedtutor_server.monitoring.card import model_card
from fedtutor_server.monitoring.collector import FederationCollector
from fedtutor_server.monitoring.state import FederationState, RunLog, StateReader

ACTING = "acting"
"""The grant of the token that may act."""
_STATIC = Path(__file__).with_name("static")


def add_routes(app: FastAPI, reader: StateReader, links: Mapping[str, str]) -> None:
    registry = CollectorRegistry()
    registry.register(FederationCollector(reader))

    @app.get("/metrics")
    def metrics() -> Response:
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    @app.get("/api/overview")
    def overview(request: Request, run: str = "") -> Response:
        """The federation as it is now, with run `run` or else the active one."""
        with reader.read() as state:
            shown = state.runs.get(run, state.active_run)
            page: views.Json = {"links": list(links.items()), "models": MODELS.names}
            page["may_act"] = request.state.grant == ACTING
            return JSONResponse(views.overview(state, shown) | page)

    @app.get("/api/runs/{run}/history")
    def history(run: str, timings: NonNegativeInt = 0, scores: NonNegativeInt = 0) -> Response:
        """The run's curves, less the rows that the page already holds."""
        with reader.read() as state:
            return JSONResponse(views.history(_find(state, run), timings, scores))

    @app.get("/api/runs/{run}/model")
    def model(run: str) -> Response:
        with reader.read() as state:
            found = _find(state, run).run
        path = reader.model_path(found.id)
        if not path.is_file():
            raise HTTPException(404, "This run has no model.")
        return FileResponse(path, filename=f"run-{found.name}.safetensors")

    @app.get("/api/runs/{run}/card")
    def card(run: str) -> Response:
        with reader.read() as state:
            page = model_card(_find(state, run).run, state.current).html()
        policy = f"{document.CONTENT_SECURITY_POLICY}; frame-ancestors 'none'"
        return HTMLResponse(page, headers={"Content-Security-Policy": policy})

    app.mount("/", StaticFiles(directory=_STATIC, html=True))


def _find(state: FederationState, run: str) -> RunLog:
    if run not in state.runs:
        raise HTTPException(404, "There is no such run.")
    return state.runs[run]
