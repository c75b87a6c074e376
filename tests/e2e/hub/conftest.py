import pytest

from .mock_hub import Hub
from .user import GGUF, WEIGHTS, User


@pytest.fixture
def hub():
    with Hub() as server:
        server.files = {GGUF: WEIGHTS}
        yield server


@pytest.fixture
def user(tmp_path, hub):
    return User(tmp_path, hub)
