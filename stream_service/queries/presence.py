"""Recognises an English question that asks whether a thing is there, however it is put.

A small model answers "Is there a cat in this image?" far better than "Any cats?" or "Do you see a cat?", and
no added instruction closes that gap. So the words that only ask are taken off, which leaves the thing.
"""

import re

from stream_service.queries.language import is_foreign, word_set

_LONGEST = 200  # characters; a longer text says more than that a thing is there

_IMAGE = (
    r"(?:the|this|that|your) (?:current |given )?"
    r"(?:image|picture|pic|photo(?:graph)?|frame|scene|shot|view|video|feed|camera)"
)
_PLACE = rf"(?:in|on|within|inside) {_IMAGE}|in (?:view|sight|frame|shot|image|picture)|on camera|in it"
_SEEING = (
    r"there(?:'s| be)?|see|spot|find|detect|notice|observe|identify|recogni[sz]e|make out|look for|check for"
    r"|(?:contain|show|include|feature|depict|capture)s?|ha(?:ve|s)|got"
)
_ASKING = r"is|are|can|could|do|does|did|would|might|you|we|i|able to|please|tell|me|check|say|if|whether"
_BEING_THERE = (
    rf"{_PLACE}|(?:out )?there|here|around|present|visible|seen|shown|pictured|detected|spotted|found"
    r"|appears?|exists?|shows? up|anywhere|somewhere"
)
_QUESTION = re.compile(
    rf"(?P<before>(?:(?:{_PLACE}|{_IMAGE}|{_SEEING}|{_ASKING}),? )*)"
    r"(?P<article>(?:(?:an?|any|some|the|at least one) )?)(?P<thing>[\w' -]+?)"
    rf"(?P<after>(?:,? (?:{_BEING_THERE}|is|are|(?:can |to )?be|being|at all|(?:right )?now|please))*)"
    r"[ ?.!]*",
    re.IGNORECASE,
)
_SEES = re.compile(rf"\b(?!^ha)(?:{_SEEING})\b")  # a first "has" or "have" is that of "Has a bus left?"
_IS_THERE = re.compile(_BEING_THERE)
_SOMEONE = re.compile(r"(?:any|some)(?: ?one|body)\b", re.IGNORECASE)

_PREPOSITIONS = word_set("""
    in on at by near under over with without behind beside next inside outside of
""")
_NOT_IN_A_NAME = re.compile(
    r"is|are|do|does|did|you|me|if|was|were|it|its|this|that|these|those|they|he|she|my|your|our|his|her|their|the|an?|no|not|or"
    r"|and|ha(?:s|ve)|what|who|\w+n't|\w+'s|(?:some|any|every|no)(?:one|body|thing)|all|both|more|many|few"
    r"|several|multiple|enough|only|still|too|one|two|three|four|five|six|\d+|there|here"
)
_STATES = word_set("""
    open closed shut ajar locked unlocked on off up down out empty full clear busy free occupied blocked
    dark bright lit wet dry clean dirty messy tidy safe ok okay ready done home away asleep awake alone gone
    broken fallen worn idle ripe hot cold long short high low big small tall happy sad angry quiet late
    early near far close flat stuck dead alive indoors outdoors inside outside day night daytime nighttime
    sunny cloudy rainy snowy foggy windy red green blue yellow black white grey gray brown blond blonde
""")
_NOUNS_IN_ING = word_set("""
    building ceiling painting clothing railing awning crossing earring
""")
_UNCOUNTED = word_set("""
    smoke fire water snow rain ice fog steam food mail trash rubbish litter traffic blood text
""")
_ONLY_PLURAL = word_set("""
    glasses sunglasses goggles scissors jeans trousers pants shorts clothes stairs headphones police
""")
_SINGULARS = {"people": "person", "children": "child", "mice": "mouse", "geese": "goose", "buses": "bus"}
_SINGULARS |= {"knives": "knife", "leaves": "leaf", "taxis": "taxi", "skis": "ski", "lens": "lens"}
_PLURAL_ENDINGS = (  # the first that fits is taken
    (r"^((?:wo|police|fire|work|post|mail|delivery)?m)en$", r"\1an"),
    (r"^(cookie|hoodie|movie|[tp]ie|.*ache|canvas|gas)(?:(?<=e)s)?$", r"\1"),
    (r"ies$", "y"),
    (r"lves$", "lf"),
    (r"(ch|sh|ss|x|ato)es$", r"\1"),
    (r"(?<=[^siu])s$", ""),
)


def thing_asked_for(text: str) -> tuple[str, str] | None:
    """Returns what a text asks the presence of, or None if it asks something else.

    That is a name with its article, and what is said about it: "Any cats on the sofa?" gives "a cat" and
    "on the sofa".
    """
    text = (text.lower() if text.isupper() else text).replace("\u2019", "'")
    found = len(text) <= _LONGEST and _QUESTION.fullmatch(text)
    if not found or is_foreign(text.lower()):
        return None
    before, article, after = (found[part].lower().strip() for part in ("before", "article", "after"))
    thing = found["thing"]
    if not (before or article or thing[1:2].isupper()):
        thing = thing[0].lower() + thing[1:]  # its capital is only the sentence's
    if not article and (someone := _SOMEONE.match(thing)):
        article, thing = "any", f"person{thing[someone.end() :]}"
    name, detail = _split(thing.split())
    if not (_is_name(name, article) and _means_presence(before, article, name, detail, after)):
        return None
    named = _with_article(name, article)
    return (named, detail) if named else None


def _is_name(words: list[str], article: str) -> bool:
    """Returns whether the words name a kind of thing, and not a state or one particular thing or person."""
    if not words or any(_NOT_IN_A_NAME.fullmatch(word.lower()) for word in words):
        return False
    if words[0] == "person" and len(words) > 1:  # as from "Did anyone leave?"
        return False
    if article in ("", "the"):
        return not (_is_state(words[-1]) or words[0].istitle() or (article and len(words) > 1))
    return True


def _means_presence(before: str, article: str, name: list[str], detail: str, after: str) -> bool:
    """Returns whether the words around a name ask if it is there."""
    if detail and (article == "the" or re.search(r"\b(?:is|are|was|were)\b", detail)):
        return False
    if _SEES.search(before):
        return True
    if before.rpartition(" ")[2] not in ("", "is", "are", "if", "whether"):  # then a verb must follow
        return bool(re.search(r"\b(?:be|appears?|exists?|up)\b", after))
    if article == "any" or _IS_THERE.search(after):
        return True
    if not " ".join(name).isascii() or len(name) > 2 + bool(article):
        return False
    where, _, place = detail.partition(" ")
    return bool(where in _PREPOSITIONS and place) if detail else not before


def _split(words: list[str]) -> tuple[list[str], str]:
    """Splits a phrase where its name ends: at a preposition, or at a state, as in "dog barking"."""
    for index, word in enumerate(words):
        is_last = index == len(words) - 1
        if word.lower() in _PREPOSITIONS or (index and _is_state(word) and (is_last or word.endswith("ing"))):
            return words[:index], " ".join(words[index:])
    return words, ""


def _is_state(word: str) -> bool:
    word = word.lower()
    is_participle = re.fullmatch(r".*[aeiouy].*(?:ing|[^e]ed)", word) and word not in _NOUNS_IN_ING
    return word in _STATES or bool(is_participle)


def _with_article(name: list[str], article: str) -> str | None:
    """Returns one of a thing, as "a car" for "cars"; or None if it comes only in the plural."""
    if article in ("a", "an"):
        return " ".join([article, *name])
    *first, last = name
    if last.lower() in _UNCOUNTED:
        return " ".join(name)
    if last.lower() in _ONLY_PLURAL:
        return None
    one = " ".join([*first, _singular(last)])
    return f"{'an' if re.match('[aeioAEIO]|u(?!ni|s)', one) else 'a'} {one}"


def _singular(noun: str) -> str:
    regular = (re.sub(plural, one, noun) for plural, one in _PLURAL_ENDINGS if re.search(plural, noun))
    return _SINGULARS.get(noun) or next(regular, noun)
