import pytest

from properties.runner import settings


@pytest.fixture(autouse=True)
def _settings():
    with settings():
        yield
