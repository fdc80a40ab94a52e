"""Serves the web page's static files."""

import mimetypes
from pathlib import Path

from starlette.responses import Response
from starlette.staticfiles import StaticFiles
from starlette.types import Scope

_PACKAGE = Path(__file__).parents[1]
# A wheel carries `web/` inside the package; a checkout has it beside the package.
WEB_FOLDER = _PACKAGE / "web" if (_PACKAGE / "web").is_dir() else _PACKAGE.parent / "web"


def content_policy(framers: list[str] | None) -> dict[str, str]:
    """Returns the header that lets a page load only our files, and be framed by these. None is anyone."""
    policy = "default-src 'self'; img-src 'self' data:; media-src 'self' blob:"
    return {
        "Content-Security-Policy": f"{policy}; frame-ancestors {' '.join(framers)}" if framers else policy
    }


_HEADERS = {
    **content_policy(["'none'"]),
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
