"""From a query to the engine's branch, and from that branch's result to the query's value."""

from engine import Branch, Result, YesNo
from stream_service.limits import Limits
from stream_service.queries.spec import Query

CAPTION_PROMPT = "Describe this image in one sentence."
DEFAULT_MAX_TOKENS = 32


def to_branch(query: Query, limits: Limits) -> Branch:
    return Branch(
        query.prompt or CAPTION_PROMPT,
        max_tokens=query.max_tokens or min(DEFAULT_MAX_TOKENS, limits.max_tokens),
        temperature=query.temperature or 0.0,
        top_p=query.top_p or 1.0,
        seed=query.seed,
        constraint=YesNo() if query.kind == "yes_no" else None,
    )


def to_value(query: Query, result: Result) -> str | bool:
    if result.probability is None:
        return result.text
    # Greedy goes by all spellings of yes together, so that the value and the probability agree.
    return result.text.lower() == "yes" if query.temperature else result.probability >= 0.5
