"""The most that one sender may ask for. Each limit is a setting."""

from pydantic import Field

from stream_service.errors import InputError
from stream_service.validation import Document, Integer


class Limits(Document):
    max_image_bytes: Integer = Field(default=32 * 2**20, ge=1)
    max_image_pixels: Integer = Field(default=64_000_000, ge=1)
    max_prompt_chars: Integer = Field(default=4000, ge=1)
    max_tokens: Integer = Field(default=1024, ge=1)
    max_queries: Integer = Field(default=32, ge=1)
    max_streams: Integer = Field(default=256, ge=1)
    max_json_bytes: Integer = Field(default=2 * 2**20, ge=1)

    def enforce(self, name: str, amount: int, what: str, *, param: str | None = None) -> None:
        limit: int = getattr(self, name)
        if amount > limit:
            message = f"{what}: {amount:,} is over the limit of {limit:,} ({name})"
            raise InputError("limit_exceeded", message, param=param)
