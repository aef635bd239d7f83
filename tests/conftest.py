import os
from pathlib import Path

import supgan_compat  # noqa: F401

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def assets():
    folder = os.environ.get("SUPGAN_TEST_ASSETS")
    if not folder:
        pytest.skip("SUPGAN_TEST_ASSETS does not name the folder of real photos and weights")
    return Path(folder).resolve()
