"""What the routes that take `format=csv` share: their parameters, and the reply."""

import math
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, TypeVar
from zoneinfo import ZoneInfo

from fastapi import Request, Response
from fastapi.responses import StreamingResponse

from stream_service.errors import InputError
from stream_service.storage.results.csv_format import CsvFormat, Separator
from stream_service.validation import Document, validate

C = TypeVar("C")
D = TypeVar("D", bound=Document)

_CHUNK_ROWS = 500


class Download(Document):
    """The parameters that choose a reply's format."""

    format: Literal["json", "csv"] = "json"
    timezone: ZoneInfo | None = None
    separator: Separator | None = None

    def sheet(self, columns: Sequence[str]) -> CsvFormat:
        return CsvFormat(columns, self.separator or "comma")

    def check_page(self, limit: int | None, most: int) -> None:
        if self.format == "json" and (limit or 0) > most:
            message = f"limit: a page has at most {most} rows; format=csv has no limit"
            raise InputError("bad_request", message, param="limit")


def parameters(model: type[D], request: Request) -> D:
    """Returns a request's parameters. An empty one counts as left out. Raises InputError."""
    given = {name: value for name, value in request.query_params.items() if value}
    return validate(model, given, "bad_request")


def csv_headers(*names: str | None) -> dict[str, str]:
    """Returns the headers of a file that is named after these ids."""
    disposition = f'attachment; filename="{"-".join(filter(None, names))}.csv"'
    return {"Content-Disposition": disposition, "Content-Type": "text/csv; charset=utf-8"}


async def paged_csv(
    table: CsvFormat,
    find: Callable[[C | None, int], Awaitable[tuple[Sequence[Any], C | None]]],
    to_row: Callable[[Any], Mapping[str, Any]],
    limit: int | None,
    names: Iterable[str | None],
) -> Response:
    """Sends all that `find(cursor, limit)` gives, and reads each page when the client has taken the last."""
    most = limit or math.inf
    # A fault of the file must show now, while the reply's status can still say so.
    first = await find(None, int(min(most, _CHUNK_ROWS)))

    async def chunks() -> AsyncIterator[bytes]:
        (found, end), left = first, most
        yield table.header + table.lines(map(to_row, found))
        while end and (left := left - len(found)):
            found, end = await find(end, int(min(left, _CHUNK_ROWS)))
            yield table.lines(map(to_row, found))

    return StreamingResponse(chunks(), headers=csv_headers(*names))
