import pytest
from scipy.stats import poisson

import dpopt as dp


@pytest.fixture(scope="session")
def system():
    return dp.models.lost_sales_system(
        poisson(2), lead_time=2, holding_cost=1, shortage_cost=9, capacity=9, max_order=4
    )


@pytest.fixture(scope="session")
def shop(system):
    return dp.MDP.from_equation(system)


@pytest.fixture(scope="session")
def vast():
    return dp.models.lost_sales_system(poisson(5), lead_time=10, holding_cost=1, shortage_cost=9)
