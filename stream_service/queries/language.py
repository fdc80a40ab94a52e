"""Tells a sentence that is plainly not English from one that is English, however short or misspelt.

It counts the small words that any sentence needs. Statistical detectors take "Kitten in den" for German and
"pasta sauce" for Hausa, and are surer of that than of many a true German question.
"""

import re
import unicodedata


def word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


_ENGLISH = word_set("""
    the this that these there here it are does did has have can could you see any anyone anybody someone
    anything something with at and or not what which who how many image picture visible
""")
# None of these is an English word, or a likely slip for one.
_SURELY_FOREIGN = word_set("""
    una esta está están alguien algún alguna imagen puerta abierta abierto ves puedes qué cuál cuántos
    est-ce a-t-il est-il est-elle une dans quelqu'un c'est cette sont voyez vois ouverte ouvert combien quelle
    ein eine einen einem gibt jemand sind siehst steht tür offen auf nicht bild regnet welche viele
    een iemand deze zijn staat zie deur afbeelding regent hoeveel
    c'è è sono nella nell'immagine qualcuno questa aperta vedi
    há uma alguém imagem nesta você aberta existe algú
    finns är någon bilden noen nogen bildet billedet døren onko kuvassa näkyykö
    czy ktoś nějaký někdo obrázku jsou valaki képen există cineva
    m\u0131 mü resimde apakah adakah không có người
""")
# Each of these may also be English, a name or a slip, so it is only a hint, as an accent is.
_MAYBE_FOREIGN = word_set("""
    hay un el la los las es en del con est le les des du il y sur et porte personne persona ist der die das
    da im dem den zu de het er op je met ci di che porta tem um na em pessoa det ett på jest tu tam ima li
    este în bir var mi mu ada orang persoon hi ha
""")
_WORD = re.compile(r"[^\W\d_]+(?:['-][^\W\d_]+)*")
# Chinese, Japanese and Thai have no spaces. These particles and verbs show that there is more than one word.
_UNSPACED_SENTENCE = re.compile(r"(?:[吗嗎么麼呢はがを]|[是有没沒].|..か|ไหม|หรือ|อะไร|มั้ย)")
_FOREIGN_PHRASE = re.compile(r"\u00bf|\b(?:hay (?:un|algo)|il y a|ist (?:der|die|das|da|es)|tem um|er det)\b")
_HINTS_FOR_A_WORD = 3


def is_foreign(text: str) -> bool:
    """Returns whether a text, in lower case, is plainly a sentence in another language than English."""
    words = _WORD.findall(text.replace("\u2019", "'"))
    english = sum(word in _ENGLISH for word in words)
    in_other_scripts = sum(map(_is_in_another_script, text.split()))
    if in_other_scripts:
        is_sentence = in_other_scripts > 1 or (len(text) > 2 and bool(_UNSPACED_SENTENCE.search(text)))
        if is_sentence and in_other_scripts > 2 * english:
            return True
    if len(text.split()) < 2:
        return False
    sure = len(_SURELY_FOREIGN.intersection(words)) + bool(_FOREIGN_PHRASE.search(text))
    hints = len(_MAYBE_FOREIGN.intersection(words)) + any(not word.isascii() for word in words)
    return sure + hints // _HINTS_FOR_A_WORD > english


def _is_in_another_script(word: str) -> bool:
    return any(letter.isalpha() and "LATIN" not in unicodedata.name(letter, "") for letter in word)
