import psutil
import pytest

from stream_service.errors import InputError
from stream_service.limits import Limits
from stream_service.queries import schema_trial
from stream_service.queries.schemas import check_user_schema
from stream_service.queries.stream_spec import parse_stored
from stream_service.settings.load import load_settings
from tests.support.schemas import COSTLY, all_of_any_ofs

CHAIN = {str(n): {"$ref": f"#/$defs/{n + 1}"} for n in range(1000)} | {"1000": {"type": "null"}}
CHEAP = {
    "alternatives": all_of_any_ofs(3),
    "enum": {"enum": [f"name {n}" for n in range(4000)]},
    "references": {"$ref": "#/$defs/0", "$defs": CHAIN},
    "recursion": {"type": "array", "items": {"$ref": "#"}},
    "bounds": {"type": "array", "maxItems": 10**9, "items": {"type": "string", "maxLength": 10**9}},
    "properties": {"properties": {f"p{n}": {"type": "string", "maxLength": n} for n in range(100)}},
    "pattern": {"type": "string", "pattern": r"\w{50}\p{L}{100}"},
}


@pytest.mark.parametrize("name", COSTLY)
def test_a_costly_schema_is_refused_in_plain_words(name):
    with pytest.raises(
        InputError, match=r"^schema: compiling .* 50 ms \(max_schema_ms\); use fewer"
    ) as error:
        check_user_schema(COSTLY[name], Limits(max_schema_ms=50), "schema")
    assert (error.value.code, error.value.param) == ("limit_exceeded", "schema")
    assert not compilers()


@pytest.mark.parametrize("name", CHEAP)
def test_a_large_schema_that_is_cheap_is_accepted(name):
    check_user_schema(CHEAP[name], Limits(), "schema")


def compilers():
    children = (child for child in psutil.Process().children() if child.status() != psutil.STATUS_ZOMBIE)
    return [child for child in children if schema_trial.__file__ in child.cmdline()]


def test_a_compiler_that_was_killed_is_replaced():
    check_user_schema({"const": "before"}, Limits(), "schema")
    (compiler,) = compilers()
    compiler.kill()
    compiler.wait()
    with pytest.raises(InputError, match="uniqueItems"):
        check_user_schema({"title": "after", "uniqueItems": True}, Limits(), "schema")


def test_stored_streams_and_settings_are_held_to_the_limit():
    stream = {"queries": [{"kind": "json", "prompt": "What?", "schema": all_of_any_ofs()}]}
    with pytest.raises(InputError, match="max_schema_ms"):
        parse_stored(stream | {"change_gate": False}).check(Limits(max_schema_ms=50), is_stored=True)
    with pytest.raises(InputError, match="max_schema_ms"):
        load_settings(streams={"door": stream}, max_schema_ms=50)
