import pytest

from stream_service.errors import InputError
from stream_service.settings.load import load_queries, load_settings

SETTINGS = "port: 9000\nstreams:\n  door:\n    queries:\n      - kind: ask\n        prompt: Who\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("odd", "name"), [("\t", "tab"), ("\xa0", "no-break space"), ("\u3000", "ideographic space")]
)
def test_an_odd_space_in_place_of_any_plain_one_is_named_with_its_place(tmp_path, odd, name, encoding):
    for at in (at for at, character in enumerate(SETTINGS) if character == " "):
        (file := tmp_path / "a.yaml").write_text(SETTINGS[:at] + odd + SETTINGS[at + 1 :], encoding)
        line, column = SETTINGS.count("\n", 0, at) + 1, at - SETTINGS.rfind("\n", 0, at)
        with pytest.raises(InputError, match=f"line {line}: column {column} holds the character {name} "):
            load_settings(file)


def test_odd_spaces_within_text_stay_and_hide_no_other_mistake(tmp_path):
    (file := tmp_path / "a.yaml").write_text("- {kind: ask, prompt: Qui\xa0est là}\n", "utf-8")
    assert load_queries(file) == [{"kind": "ask", "prompt": "Qui\xa0est là"}]
    file.write_text("#\ta comment\n- {kind: aks, prompt: Qui\xa0est là}\n", "utf-8")
    with pytest.raises(InputError, match="did you mean 'ask'"):
        load_queries(file)
    file.write_text("-\xa0kind: caption\n", "utf-8")
    with pytest.raises(InputError, match="line 1: column 2 holds the character no-break space"):
        load_queries(file)
