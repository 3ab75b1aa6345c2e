"""What is served besides the pages."""

from functools import partial
from tempfile import TemporaryFile

from plotly.offline import get_plotlyjs
from starlette.background import BackgroundTask
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response, StreamingResponse
from starlette.routing import Route

from otelctx.analysis.plan import Locate
from otelctx.storage import Store, StoreError

from .pages import ONE_THING, PAGES, body
from .view import CannotShow, View, address

CHUNK = 2**16  # bytes


def routes(store: Store, locate: Locate) -> list[Route]:
    by_id = [Route(f"/{page}/{{id:path}}", partial(_by_id, page)) for page in ONE_THING]
    overview = Route("/overview", lambda request: RedirectResponse(address("", request.query_params)))
    return [Route("/download", partial(_download, store, locate)), Route("/plotly.js", _plotly), overview, *by_id]


def _download(store: Store, locate: Locate, request: Request) -> Response:
    """Every row of one table on one page. They go through a file, so that a slow reader does not hold the store."""
    params = dict(request.query_params)
    page, table = params.pop("page", ""), params.pop("table", "")
    try:
        with store.reading() as db:
            view = View.of(db, page, params, {}, locate)
            if not (page in PAGES and body(view) and table in view.downloads):
                return PlainTextResponse("That page has no such table.", 404)
            file = TemporaryFile()  # noqa: SIM115
            file.write("\N{ZERO WIDTH NO-BREAK SPACE}".encode())  # without this mark, Excel guesses a legacy encoding
            file.writelines(line.encode() for line in view.downloads[table]())
    except (CannotShow, StoreError) as error:
        return PlainTextResponse(str(error.args[-1]), 400 if isinstance(error, CannotShow) else 503)
    file.seek(0)
    headers = {"Content-Disposition": f'attachment; filename="otelctx-{table}.csv"'}
    return StreamingResponse(iter(partial(file.read, CHUNK), b""), 200, headers, "text/csv", BackgroundTask(file.close))


def _by_id(page: str, request: Request) -> Response:
    if (id := request.path_params["id"]).startswith("_stcore/"):  # Streamlit tries this, to learn its base path
        return Response(status_code=404)
    return RedirectResponse(address(page, {**request.query_params, ONE_THING[page][0]: id}))


def _plotly(_: Request) -> Response:
    return Response(get_plotlyjs(), media_type="text/javascript", headers={"Cache-Control": "max-age=86400"})
