from stream_service.clips import ring as ring_module
from stream_service.clips.ring import Ring
from stream_service.sources.footage import PacketRun, Piece

RUN = PacketRun("h264", None, None)


def packets(seconds, keyframe_each=10, size=1):
    return [Piece(bytes(size), second, RUN, second % keyframe_each == 0) for second in seconds]


def moments(cut):
    return [piece.moment for piece in cut.pieces]


def test_it_keeps_its_seconds_back_to_a_keyframe():
    (ring := Ring(15)).add(packets(range(3, 100)))
    assert moments(ring.cut(0, 1000)) == list(range(80, 100))
    assert ring.size == 20


def test_it_is_bounded_in_bytes_and_so_is_a_cut(monkeypatch):
    monkeypatch.setattr(ring_module, "MOST_RING_BYTES", 250)
    monkeypatch.setattr(ring_module, "MOST_CUT_BYTES", 500)
    (ring := Ring(1000)).add(packets(range(100), size=10))
    cut = ring.cut(0, 1000)
    ring.add(packets(range(100, 200), size=10))
    assert ring.size == 200
    assert cut.complete.is_set() and moments(cut) == list(range(80, 130))


def test_cuts_overlap_and_outgrow_the_ring():
    (ring := Ring(10)).add(packets(range(26)))
    first, second = ring.cut(15, 60), ring.cut(25.5, 30)
    ring.add(packets(range(26, 40)))
    assert second.complete.is_set() and ring.is_cutting
    ring.add(packets(range(40, 70)))
    assert (moments(first), moments(second)) == (list(range(10, 61)), list(range(20, 31)))
    assert not ring.is_cutting
