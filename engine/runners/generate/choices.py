"""Scores choices as the engine does, with one prefill for all of them."""

import copy
import inspect
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from engine.constraints.choices import ChoiceScorer, spell
from engine.runners.generate.loading import ChatModel

_MOST_SPELLINGS = 8  # in one pass, where each has its own copy of the prompt's keys and values


def score_choices(loaded: ChatModel, inputs: Any, choices: Sequence[str]) -> Iterator[ChoiceScorer]:
    """Yields the scorer after each pass, so that the caller may stop. It is complete after the last."""
    model = loaded.model
    spellings = spell(choices, loaded.vocabulary.encode, [loaded.prompts.answer_start], loaded.end_tokens)
    scorer = ChoiceScorer(spellings, last_prompt_token=0)  # only its sums are used, and not its tokens
    prefill = model.generate(**inputs, max_new_tokens=1, return_dict_in_generate=True, output_logits=True)
    first = prefill.logits[0][0].log_softmax(0)  # [vocab]
    # transformers has renamed this, and a model's own code may use either name.
    cache_name = "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"
    for start in range(0, len(spellings), _MOST_SPELLINGS):
        yield scorer
        group = spellings[start : start + _MOST_SPELLINGS]
        width = max(len(spelling.tokens) for spelling in group)
        # Padding comes last, where no token of a spelling sees it.
        padded = [[*tokens, *tokens[-1:] * (width - len(tokens))] for _, tokens, _ in group]
        cache = copy.deepcopy(prefill["cache" if "cache" in prefill else "past_key_values"])
        cache.reorder_cache(torch.zeros(len(group), dtype=torch.long, device=model.device))
        output = model(input_ids=torch.tensor(padded, device=model.device), **{cache_name: cache})
        for (_, tokens, endings), logits in zip(group, output.logits, strict=True):
            scores = torch.cat(
                [first[None], logits[: len(tokens)].float().log_softmax(1)]
            )  # [tokens + 1, vocab]
            scorer.log_probabilities += scores[range(len(tokens)), list(tokens)].tolist()
            scorer.log_probabilities.append(float(scores[-1, list(endings)].logsumexp(0)))
    yield scorer
