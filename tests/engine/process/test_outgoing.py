from engine import Result, Token
from engine.process.outgoing import Outgoing


def token(branch=0):
    return Token(request="r", branch=branch, text="a")


def result(branch=0):
    return Result(request="r", branch=branch, finish="stop")


def test_tokens_cross_only_once_they_are_wanted_and_the_first_frees_the_pictures():
    outgoing = Outgoing()
    outgoing.add("r", 1, wants_tokens=False)
    assert outgoing.sift([token(), token()]) == ([], ["r"])
    outgoing.want_tokens("r")
    assert outgoing.sift([token(), result()]) == ([token(), result()], [])
    outgoing.want_tokens("r")  # it may come after the end
    assert not outgoing._open


def test_a_free_answer_does_not_free_the_picture_that_another_branch_waits_for():
    outgoing = Outgoing()
    outgoing.add("r", 2, wants_tokens=True)
    assert outgoing.sift([token(0), result(0)]) == ([token(0), result(0)], [])
    assert outgoing.sift([token(1)]) == ([token(1)], ["r"])
