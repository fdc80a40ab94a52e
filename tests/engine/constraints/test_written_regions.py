import pytest

from engine import Box, Boxes, Point, Points
from engine.constraints.written_regions import WrittenRegions


def read(text, wanted, size):
    pieces = [text[start : start + size] for start in range(0, len(text), size)]
    regions = WrittenRegions(wanted, 1000, pieces.__getitem__)
    for token in range(len(pieces)):
        assert regions.push(token) == ""
    (places,) = regions.findings().values()
    return list(places)


@pytest.mark.parametrize("size", [1, 3, 999])
@pytest.mark.parametrize(
    ("text", "wanted", "places"),
    [
        (
            '```json\n[\n\t{"bbox_2d": [10, 20, 30, 40], "label": "a"}\n]\n```',
            Boxes(),
            [Box(0.01, 0.02, 0.03, 0.04)],
        ),
        ('{"label": "a \\" [1, 2]", "bbox_2d": [1200,900,\n500, -3]}', Boxes(), [Box(0.5, 0, 1, 0.9)]),
        (
            '[{"point_2d": [250, 500.0]}, {"point_2d": [250, 500]}, {"point_2d": [7',
            Points(),
            [Point(0.25, 0.5)],
        ),
        ("[[0, 0, 500, 1000], [1, 2], [3, 4]]", Points(max_objects=1), [Point(0.25, 0.5)]),
        ("There are none.", Boxes(), []),
        ("```json\n[]\n```", Points(), []),
    ],
)
def test_places_are_read_however_the_text_is_split(text, wanted, places, size):
    assert read(text, wanted, size) == places


@pytest.mark.parametrize(("text", "wanted"), [("[1, 2]", Boxes()), ("[1, 2, 3]", Points())])
def test_a_list_that_is_no_place_is_an_error_and_not_an_empty_scene(text, wanted):
    with pytest.raises(ValueError, match=r"the model wrote \[1, 2.*which is not a"):
        read(text, wanted, 1)
