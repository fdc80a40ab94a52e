import pytest

from tests.support.service import vlmstream


@pytest.mark.real_model
def test_yes_no_on_real_photos(footage):
    run = vlmstream("eval", footage / "photos", "--min-correct", "68")
    assert run.returncode == 0 and " of 75 right" in run.stdout, run.stdout + run.stderr
