import os
import sys

import pytest

from tfe_trl.cli import main
from tfe_trl.errors import TfeError
from tfe_trl.proof.library import find_library

os.environ["TFE_BACKGROUND_LEAN"] = "0"  # the tests of promotion switch it on


@pytest.fixture(scope="session")
def library():
    """The shipped library. As for any user, it is built once, in the user's cache."""
    try:
        found = find_library()
    except TfeError as error:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(str(error))
    found.compiled()
    return found


@pytest.fixture
def command(monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["tfe-trl", *map(str, arguments)])
        with pytest.raises(SystemExit) as ending:
            main()
        return ending.value.code, "".join(capsys.readouterr())

    return run
