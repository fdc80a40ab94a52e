"""Puts H.264 into Annex B form, with its parameter sets in the first packet, where the muxer finds them."""

from collections.abc import Iterator, Sequence

_START = b"\0\0\1"
_LONG_START = b"\0" + _START
_SPS, _PPS = 7, 8


def to_annex_b(packets: Sequence[bytes], extradata: bytes | None) -> list[bytes]:
    if extradata and extradata[0] == 1:  # an avcC record, as MP4, Matroska and RTMP have
        length_bytes = (extradata[4] & 3) + 1
        packets = [b"".join(_LONG_START + unit for unit in _units(each, length_bytes)) for each in packets]
        extradata = b"".join(_LONG_START + unit for unit in _parameter_sets(extradata))
    # A camera's own parameter sets are newer than those of its session's description.
    has_own = {_SPS, _PPS} <= {unit[0] & 0x1F for unit in packets[0].split(_START)[1:] if unit}
    return [packets[0] if has_own else (extradata or b"") + packets[0], *packets[1:]]


def _units(data: bytes, length_bytes: int) -> Iterator[bytes]:
    """Yields the units of data in which each follows its length."""
    at = 0
    while (body := at + length_bytes) < len(data):
        at = body + int.from_bytes(data[at:body])
        yield data[body:at]


def _parameter_sets(record: bytes) -> Iterator[bytes]:
    rest = record[5:]
    for mask in (0x1F, 0xFF):  # the count of sequence sets, and then that of picture sets
        count, rest = int.from_bytes(rest[:1]) & mask, rest[1:]
        for _, unit in zip(range(count), _units(rest, 2), strict=False):
            yield unit
            rest = rest[2 + len(unit) :]
