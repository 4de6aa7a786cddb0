import pytest

import dpopt as dp
from tests import oracle


@pytest.fixture(scope="session")
def queue():
    return dp.models.admission_control(arrival_rate=4, service_rate=5, reward=3, holding_cost=2)


@pytest.fixture(scope="session")
def engine():
    rows = [
        ["cool", "gentle", "cool", 1, 1, 0, 0],
        ["cool", "hard", "hot", 0.5, 5, 2, 0],
        ["cool", "hard", "cool", 0.5, 5, 2, 0],
        ["hot", "gentle", "cool", 0.8, 0, 0, 1],
        ["hot", "gentle", "hot", 0.2, 0, 0, 1],
        ["hot", "hard", "hot", 1, 2, 3, 0],
    ]
    return oracle.model(rows, "reward", "fuel", "idle time", start={"cool": 0.75, "hot": 0.25})


@pytest.fixture(scope="session")
def mine():
    """Under a limit on digging, the best is to toss a coin once: dig for ever, or never."""
    rows = [
        ["mine", "dig", "mine", 1, 4, 1],
        ["mine", "leave", "farm", 1, 0, 0],
        ["farm", "till", "farm", 1, 1, 0],
    ]
    return oracle.model(rows, "reward", "dug", start="mine")
