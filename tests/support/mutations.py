"""Seeded damage to valid input."""

import json

ODD_VALUES = [None, True, False, 0, -1, 1, 2, 0.5, 1e-320, 1e308, 2**31, 2**63, -(2**63) - 1, 10**400]
ODD_VALUES += [
    float("nan"),
    float("inf"),
    "",
    " ",
    "0",
    "1e999",
    "nan",
    "true",
    "\0",
    "\ud800",
    "\n",
    "猫" * 70,
]
ODD_VALUES += ["<image>", "<end_of_utterance>", "${", "${NOT_SET}", "%", "../..", "~nobody/x", "[", "(a*)*b"]
ODD_VALUES += ["http://[", "//", "data:,", "data:image/png;base64,=", "#", "#/$defs/a", "x" * 5000]
ODD_VALUES += [[], [[]], [None], ["a", "a"], {}, {"": {}}, {"type": []}, {"$ref": "#"}, {"kind": "caption"}]
_SYNTAX = [
    b"{",
    b"}",
    b"[",
    b"]",
    b'"',
    b":",
    b",",
    b"\\",
    b"\\u",
    b"\xff",
    b"\xef\xbb\xbf",
    b"\n",
    b"\t",
    b"- ",
]
_SYNTAX += [
    b"&a ",
    b"*a",
    b"<<: ",
    b"!!",
    b"!!int ",
    b"!!binary ",
    b"!!timestamp ",
    b"!!set ",
    b"? ",
    b"---\n",
]


def _places(value):
    for key, inner in list(value.items() if isinstance(value, dict) else enumerate(value)):
        yield value, key
        if isinstance(inner, dict | list):
            yield from _places(inner)


def mutated(document, rng):
    """With values replaced, moved, repeated or left out."""
    root = json.loads(json.dumps([document]))
    for _ in range(rng.choice([1, 1, 1, 2, 4])):
        (holder, key), (other, other_key) = rng.choices(list(_places(root)), k=2)
        value = json.loads(json.dumps(rng.choice(ODD_VALUES) if rng.random() < 0.85 else other[other_key]))
        action = rng.random()
        if action < 0.75 or holder is root:
            holder[key] = value
        elif action < 0.85:
            del holder[key]
        elif isinstance(holder, dict):
            holder[rng.choice([str(other_key), "\ud800", ""])] = value
        else:
            holder.append(json.loads(json.dumps(holder[key])))
    return root[0]


def garbled(data, rng):
    """With bytes put in and taken out."""
    for _ in range(rng.randint(1, 3)):
        start = rng.randrange(len(data) + 1)
        data = (
            data[:start]
            + rng.choice([*_SYNTAX, rng.randbytes(1), b""])
            + data[start + rng.choice([0, 1, 9]) :]
        )
    return data


def damaged_json(document, rng):
    if rng.random() < 0.85:
        return json.dumps(mutated(document, rng)).encode()
    return garbled(json.dumps(document).encode(), rng)
