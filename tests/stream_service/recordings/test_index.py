from contextlib import closing

import numpy as np

from stream_service.recordings.index import Index, Row, State, key_of


def row(start, end):
    return Row(start, end, start, np.full(768, start, np.float32))


def read(index, key):
    rows = []
    state = index.read(key, rows.append)
    return [(each.start, each.end, each.vector[0]) for each in rows], state


def fill(index, key, count):
    until = read(index, key)[1].until
    for start in range(int(until), count):
        index.add(key, row(start, start + 1), start)
    index.finish(key, count, None)


def test_two_commands_on_one_file_leave_no_overlap_and_no_hole(tmp_path):
    with closing(Index(tmp_path)) as one, closing(Index(tmp_path)) as other:
        assert read(one, "a") == read(other, "a") == ([], State())
        one.add("a", row(0, 30), 0)
        one.add("a", row(0, 41), 30)
        other.add("a", row(0, 30), 0)
        other.add("a", row(35, 50), 35)
        other.finish("a", 50, None)
        assert read(other, "a") == ([(0, 41, 0)], State(41))
        one.add("a", row(41, 50), 41, "cut short")
        one.finish("a", 50, None)
        assert read(other, "a") == ([(0, 41, 0), (41, 50, 41)], State(50, True, "cut short"))


def test_past_its_size_it_drops_whole_recordings_that_were_searched_longest_ago(tmp_path):
    with closing(Index(tmp_path, most_bytes=250_000)) as index:
        for key in "abac":
            fill(index, key, 40)
        assert [len(read(index, key)[0]) for key in "abc"] == [40, 0, 40]
        fill(index, "too large", 400)
        assert read(index, "too large") == ([], State())
    assert sum(file.stat().st_size for file in tmp_path.iterdir()) < 270_000


def test_a_damaged_index_is_done_without_and_then_made_anew(tmp_path, caplog):
    with closing(Index(tmp_path)) as index:
        fill(index, "a", 3)
    index.path.write_bytes(b"damaged" * 1000)
    for expected in (0, 3):
        with closing(Index(tmp_path)) as index:
            fill(index, "a", 3)
            assert len(read(index, "a")[0]) == expected
    assert caplog.text.count("this search is not saved") == 1


def test_a_key_outlasts_a_renaming_but_no_other_content_or_model(tmp_path):
    (file := tmp_path / "a").write_bytes(b"one")
    key = key_of(file, "model")
    file = file.rename(tmp_path / "b")
    assert key_of(file, "model") == key != key_of(file, "other")
    file.write_bytes(b"two")
    assert key_of(file, "model") != key
