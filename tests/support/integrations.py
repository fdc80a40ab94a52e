"""Chat requests with the fields, roles and sizes that three programs send. Images are given as URLs."""

USER_TEXT = "Describe what happens in these frames from a security camera."


def text(words):
    return {"type": "text", "text": words}


def image(url, **fields):
    return {"type": "image_url", "image_url": {"url": url, **fields}}


def _string(shortest, longest):
    return {"type": "string", "minLength": shortest, "maxLength": longest}


def frigate(model, images):
    """A review: one long text, then a frame for each second, under a strict schema, with no `max_tokens`."""
    fields = {
        "observations": {"type": "array", "items": _string(20, 200), "minItems": 3, "maxItems": 8},
        "scene": _string(150, 600),
        "title": _string(0, 80),
        "confidence": {"type": "number", "minimum": 0.0, "maximum": 1.0},
        "level": {"type": "integer", "minimum": 0, "maximum": 2, "description": "How alarming it is."},
    }
    concerns = {"anyOf": [{"type": "array", "items": {"type": "string"}}, {"type": "null"}], "default": None}
    schema = {"title": "Review", "type": "object", "required": list(fields), "additionalProperties": False}
    schema["properties"] = fields | {"concerns": concerns}
    prompt = "Report only what can be seen, and note who comes and who goes.\n" * 240 + USER_TEXT
    content = [text(prompt), *(image(url, detail="low") for url in images)]
    return {
        "model": model,
        "messages": [{"role": "user", "content": content}],
        "response_format": {
            "type": "json_schema",
            "json_schema": {"name": "r", "strict": True, "schema": schema},
        },
    }


def llm_vision(images):
    """Two requests: labelled frames under a system prompt, and then two user turns that ask for a title."""
    sampling = {"model": "any", "temperature": 0.5, "top_p": 0.95}
    labelled = [part for n, url in enumerate(images, 1) for part in (text(f"Image {n}:"), image(url))]
    described = [
        {"role": "system", "content": "You summarise camera events."},
        {"role": "user", "content": [*labelled, text(USER_TEXT)]},
    ]
    titled = [
        {"role": "user", "content": [text(words)]} for words in ("Give a short title.", "A man walks in.")
    ]
    return [
        sampling | {"messages": described, "max_completion_tokens": 3000},
        sampling | {"messages": titled, "max_completion_tokens": 4096},
    ]


def open_webui(url):
    """A streamed chat that offers tools, in which another model has already used one."""
    clock = {"name": "clock", "description": "The time.", "parameters": {"type": "object", "properties": {}}}
    use = {"id": "1", "type": "function", "function": {"name": "clock", "arguments": "{}"}}
    return {
        "model": "any",
        "messages": [
            {"role": "user", "content": "What time is it?"},
            {"role": "assistant", "content": None, "tool_calls": [use]},
            {"role": "tool", "tool_call_id": "1", "content": "12:00"},
            {"role": "assistant", "content": "It is noon."},
            {"role": "user", "content": [text("What is in this image?"), image(url)]},
        ],
        "tools": [{"type": "function", "function": clock}],
        "stream": True,
        "stream_options": {"include_usage": True},
    }
