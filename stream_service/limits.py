"""Limits on what users and sources may send. Each limit is a setting."""

from pydantic import Field

from stream_service.errors import InputError
from stream_service.validation import Document, Integer, Number, suggest

DEFAULT, DETECTOR = "default", "detector"  # the names of the models that `--model` and `--detector` give


class Limits(Document):
    """The part of the settings that bounds input. It holds no secrets."""

    max_image_bytes: Integer = Field(default=32 * 2**20, ge=1)
    max_image_pixels: Integer = Field(default=64_000_000, ge=1)
    max_image_side: Integer = Field(default=32_768, ge=1)
    max_prompt_chars: Integer = Field(default=4000, ge=1)
    max_tokens: Integer = Field(default=1024, ge=1)
    max_choices: Integer = Field(default=64, ge=2)
    max_schema_bytes: Integer = Field(default=64 * 2**10, ge=1)
    max_schema_depth: Integer = Field(default=16, ge=1, le=48)
    max_schema_ms: Integer = Field(default=500, ge=1, le=600_000)  # of processor time, to compile one
    max_images: Integer = Field(default=16, ge=1)
    max_call_chars: Integer = Field(default=64_000, ge=1)
    max_call_images: Integer = Field(default=64, ge=1)
    max_messages: Integer = Field(default=64, ge=1)
    max_calls: Integer = Field(default=32, ge=1)
    max_queries: Integer = Field(default=32, ge=1)
    max_examples: Integer = Field(default=64, ge=1, le=1024)  # of one query
    max_streams: Integer = Field(default=256, ge=1)
    max_json_bytes: Integer = Field(default=2 * 2**20, ge=1)
    max_request_bytes: Integer = Field(default=64 * 2**20, ge=1)
    max_request_values: Integer = Field(default=500_000, ge=1)
    stall_s: Number = Field(default=10.0, ge=0.5, le=3600)  # how long a source may send no video
    poll_s: Number = Field(default=1.0, ge=0.01, le=86400)  # the time between requests for a still image

    @property
    def model_names(self) -> tuple[str, ...]:
        return DEFAULT, DETECTOR

    def check_model(self, name: str | None, param: str) -> None:
        """Raises InputError if a user has named a model that the settings do not have."""
        if name is not None and name not in self.model_names:
            message = f"{param}: the settings have no model {name[:80]!r}; {suggest(name, self.model_names)}"
            raise InputError("bad_query", message, param=param)

    def enforce(self, name: str, amount: int, what: str, *, param: str | None = None) -> None:
        """Raises InputError if `amount` is over the limit called `name`. `what` names the things counted."""
        limit: int = getattr(self, name)
        if amount > limit:
            message = f"{what}: {amount:,} is over the limit of {limit:,} ({name})"
            raise InputError("limit_exceeded", message, param=param)

    def admit_call(self, others: int) -> None:
        """Raises InputError unless one more call may open beside the `others`."""
        if others >= self.max_calls:
            raise InputError("busy", f"{others} calls are open already (max_calls); try again")
