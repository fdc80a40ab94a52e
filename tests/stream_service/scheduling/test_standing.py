import pytest

from engine import YesNo
from tests.support.hand_driven import frame, heard, prepared


@pytest.mark.parametrize(("mass", "warns"), [(0.01, True), (0.2, False), (None, False)])
async def test_a_yes_no_is_measured_once_and_a_low_mass_warns_on_every_result(
    engine, connect, caplog, mass, warns
):
    camera = connect("a")
    camera.set_queries([{"id": "colour", "kind": "yes_no", "prompt": "What colour is it?"}])
    for index, outcome in enumerate([{"error": "it failed"}, {"answer_mass": mass}, {}, {}]):
        camera.push(frame(index))
        await prepared()
        engine.answer(probability=0.5, **outcome)
    assert engine.constraints == [YesNo(measure=True)] * 2 + [YesNo()] * 2
    assert ["yes or no" in result.get("warning", "") for result in heard(camera)] == [warns] * 3
    assert sum("'colour'" in line and "yes or no" in line for line in caplog.messages) == warns
