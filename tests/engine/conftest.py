from dataclasses import replace

import pytest


@pytest.fixture(scope="session")
def quick_interpreter():
    """Stops Triton's interpreter from computing overflow checks, which it acts on only when debugging."""
    builder = pytest.importorskip("triton.runtime.interpreter").interpreter_builder
    assert not builder.options.debug
    builder.options = replace(builder.options, sanitize_overflow=False)
