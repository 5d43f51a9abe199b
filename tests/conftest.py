import os

import pytest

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
