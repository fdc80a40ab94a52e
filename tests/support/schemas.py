"""Small schemas that take llguidance many seconds to compile."""


def all_of_any_ofs(count=12):
    pairs = [[{"type": "object", "required": [f"{key}{n}"]} for key in "ab"] for n in range(count)]
    return {"allOf": [{"anyOf": pair} for pair in pairs]}


COSTLY = {
    "alternatives": all_of_any_ofs(),
    "a copied enum": {
        "allOf": [
            {"properties": {"x": {"enum": list(range(5000))}}},
            *[{"anyOf": [{"type": "object"}] * 2}] * 13,
        ]
    },
    "patterns": {"type": "object", "patternProperties": {f"^p{n}x.*$": {} for n in range(1500)}},
    "a forced text": {"type": "string", "pattern": "^((a{1000}){1000}){1000}$"},
}
