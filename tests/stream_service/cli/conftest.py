import subprocess
import sys

import pytest

from stream_service.cli.main import main


@pytest.fixture
def in_process(tmp_path, monkeypatch, capsys):
    """Runs a command that starts no process, in `tmp_path`. That saves its imports, and above all torch's."""

    def run(*arguments):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", ["vlmstream", *map(str, arguments)])
        with pytest.raises(SystemExit) as ending:
            main()
        return subprocess.CompletedProcess(arguments, ending.value.code, *capsys.readouterr())

    return run
