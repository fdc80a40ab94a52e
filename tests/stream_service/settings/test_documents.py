import pytest

from stream_service.errors import InputError
from stream_service.settings.load import load_queries, load_settings

SETTINGS = "port: 9000\nstreams:\n  door:\n    queries:\n      - kind: ask\n        prompt: Who\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("odd", ["\t", "\xa0", "\u3000"])
def test_an_odd_space_in_place_of_any_plain_one_is_refused(tmp_path, odd, encoding):
    (file := tmp_path / "a.yaml").write_text(SETTINGS, encoding)
    assert load_settings(file).port == 9000
    for at in (at for at, character in enumerate(SETTINGS) if character == " "):
        file.write_text(SETTINGS[:at] + odd + SETTINGS[at + 1 :], encoding)
        with pytest.raises(InputError, match=r"a.yaml, line \d: .*'\\t'" if odd == "\t" else "a.yaml"):
            load_settings(file)


def test_odd_spaces_within_text_stay_and_hide_no_other_mistake(tmp_path):
    (file := tmp_path / "a.yaml").write_text("- {kind: ask, prompt: Qui\xa0est là}\n", "utf-8")
    assert load_queries(file) == [{"kind": "ask", "prompt": "Qui\xa0est là"}]
    file.write_text("#\ta comment\n- {kind: aks, prompt: Qui\xa0est là}\n", "utf-8")
    with pytest.raises(InputError, match="did you mean 'ask'"):
        load_queries(file)
    file.write_text("- kind: aks\n  prompt: Qui,\xa0est là\xa0\n", "utf-8")
    with pytest.raises(InputError, match="did you mean 'ask'"):
        load_queries(file)
