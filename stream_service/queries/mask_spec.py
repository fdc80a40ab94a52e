"""A stream's `mask` as users write it."""

import re
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator

from stream_service.queries.geometry import MOST_CORNERS, check_zone
from stream_service.sources.mask import Polygon
from stream_service.validation import Number

MOST_POLYGONS = 32
_AS_LISTS, _AS_TEXT = "[[0, 0], [0.2, 0], [0.2, 0.4]]", '"0,0 0.2,0 0.2,0.4"'


def _is_point(written: Any) -> bool:
    is_pair = isinstance(written, list | tuple) and len(written) == 2
    return is_pair and not any(isinstance(value, list | tuple | dict) for value in written)


def _polygons(written: Any) -> Any:
    """Returns a list of polygons, also if one was given without a list around it."""
    if isinstance(written, str):
        return [written]
    if not isinstance(written, list | tuple):
        raise ValueError(f"must be a list of polygons, as [{_AS_LISTS}]")
    if written and _is_point(written[0]):
        return [written]
    if len(written) > MOST_POLYGONS:
        raise ValueError(f"a mask has at most {MOST_POLYGONS} polygons, and this has {len(written):,}")
    return written


def _corners(written: Any) -> Any:
    """Returns a polygon's points, also if they were given as text."""
    if isinstance(written, str):
        numbers = written.replace(",", " ").split(maxsplit=2 * MOST_CORNERS + 1)
        if len(numbers) % 2 or re.search(
            r"[^\s\d,.eE+-]", written
        ):  # a `;` may be meant to part two polygons
            raise ValueError(f"as text, give one polygon of x,y points, as {_AS_TEXT}, not {written[:80]!r}")
        written = list(zip(numbers[::2], numbers[1::2], strict=True))
    if isinstance(written, list | tuple) and len(written) > MOST_CORNERS:
        raise ValueError(f"a polygon has at most {MOST_CORNERS} points")
    if not (isinstance(written, list | tuple) and all(map(_is_point, written))):
        raise ValueError(f"a polygon is points of an x and a y each, as {_AS_LISTS}")
    return written


def _checked(polygon: Polygon) -> Polygon:
    check_zone(polygon, noun="polygon")
    return polygon


_Polygon = Annotated[tuple[tuple[Number, Number], ...], BeforeValidator(_corners), AfterValidator(_checked)]
WrittenMask = Annotated[tuple[_Polygon, ...], BeforeValidator(_polygons)]
