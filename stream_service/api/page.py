"""Serves the web page's static files."""

import mimetypes
from pathlib import Path

from starlette.responses import Response
from starlette.staticfiles import StaticFiles
from starlette.types import Scope

_PACKAGE = Path(__file__).parents[1]
# A wheel carries `web/` inside the package; a checkout has it beside the package.
WEB_FOLDER = _PACKAGE / "web" if (_PACKAGE / "web").is_dir() else _PACKAGE.parent / "web"

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' data:; media-src 'self' blob:; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",  # an upgrade must not leave old modules beside new ones
}


class PageFiles(StaticFiles):
    """The files of `web/`, served with headers that let the page load nothing from elsewhere."""

    def __init__(self) -> None:
        super().__init__(directory=WEB_FOLDER)
        # Windows' registry may call scripts plain text, which a browser refuses to run as modules.
        mimetypes.add_type("text/javascript", ".js")

    async def get_response(self, path: str, scope: Scope) -> Response:
        response = await super().get_response(path, scope)
        response.headers.update(_HEADERS)
        return response
