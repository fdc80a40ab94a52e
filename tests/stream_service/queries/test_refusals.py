from dataclasses import replace

import pytest

from stream_service.queries.refusals import refusal
from stream_service.queries.spec import Query
from tests.support.hand_driven import INFO

ENGLISH_ONLY = replace(INFO, reads_only_english=True)

ENGLISH = """Anyone there?|Door open?|is ther a persn|Is teh dor opn?|iz dere a kat|Ist here a cat?
Is der a dog?|Amazon van outside?|Is Björn home?|Is José in the café?
Is the sign 出口 lit?|Van en route?|Die on table?
Does the sign say "¿Hay una salida?"|Hay in barn?|Kitten in den|Pasta al dente?|Las Vegas sign visible?
El Camino parked?|Cafe au lait|Jalapeño pizza|Chili con carne|Hi vis vest?|fire or smoke
Is there a cat or a dog?
Is it?|Name tag visible?|Count is above 3|When the door is open, is anyone there?|When someone enters
Count the people. Are there more than 3?|Is there a man who is running?|Does the sign say "What is it?"
Can you tell me if it is raining?|What about a cat?|Do not count toys|Whiteboard clean?|Crème brûlée ready?
Is the door open or closed? Answer yes if open.|Los Angeles bus
Ha ha|Is da dog in da house|El Niño flood?|Is the lid on or off the pot?"""
SINGLE_WORDS = "What?|Describe|gato|Tür|¿gato?|кошка|猫|ホットドッグ|자동차|รถยนต์|?"
FOREIGN = """¿Hay una persona en esta imagen?|Hay un gato|Hay alguien?|Esta abierta la puerta?
Is er een persoon in deze afbeelding?|Is er iemand?|Is de deur open?|Zie je een kat?|Ist da eine Person?
Ist die Tür offen?|Regnet es?|Y a-t-il un chat ?|La porte est ouverte ?|C'è una persona?|Tem alguém aí?
Czy drzwi są otwarte?|Är dörren öppen?|Er der en person?|Onko kuvassa ihminen?|Kapı açık mı?
Apakah ada orang?
Có người nào không?|Je tam nějaký člověk?
Van valaki a képen?|Este o persoană în imagine?|Есть ли кошка?
图中有猫吗|これはiPhoneですか|هل توجد قطة؟|क्या यहाँ बिल्ली है?|사람이 있나요?|Υπάρχει γάτα;|มีคนไหม"""  # noqa: RUF001
OPEN = """What colour is the cat?|how many people are there|Who is at the door?
Where's the dog?|WHY IS IT DARK
Describe the room|Count the cars.|Can you tell me what he is holding?|Please describe this image.
Is it day or night?|Is the door open or closed?|Look at the sign. What does it say?|When did he leave?
¿De qué color es el gato?|Wie viele Autos?"""


def each(texts):
    return texts.replace("\n", "|").split("|")


def refused(texts, info, kind="yes_no"):
    return [text for text in each(texts) if refusal(Query(kind=kind, prompt=text), info)]


@pytest.mark.parametrize("texts", [ENGLISH, SINGLE_WORDS])
def test_short_or_misspelt_english_and_single_words_are_never_refused(texts):
    assert refused(texts, ENGLISH_ONLY) == []


def test_another_language_is_refused_only_for_a_model_that_reads_only_english():
    assert refused(FOREIGN, ENGLISH_ONLY) == refused(FOREIGN, ENGLISH_ONLY, "ask") == each(FOREIGN)
    assert refused(FOREIGN, INFO) == refused(FOREIGN, None) == refused(FOREIGN, ENGLISH_ONLY, "detect") == []


def test_an_open_question_is_refused_only_as_a_yes_no():
    assert refused(OPEN, None) == each(OPEN) and refused(OPEN, INFO, "ask") == []
