"""Figures from the literature that the library reproduces. The tests run all but the large ones.

A reference is `reported` if it was seen in print, in a secondary source. The others were computed
independently of dpopt, from the problem as the source states it.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import gamma, geom, poisson

import dpopt as dp
from dpopt import models

AVERAGE, TOTAL = dp.Average(), dp.Total()


class Case(NamedTuple):
    source: str
    reported: bool
    model: str
    setting: str
    reference: str  # as printed
    compute: Callable[[], float]
    large: bool = False
    slack: float = 0.0  # for a reference that is not a rounded exact value

    def agrees(self, ours: float) -> bool:
        decimals = len(self.reference.partition(".")[2])
        return abs(ours - float(self.reference)) <= max(0.5 * 10.0**-decimals, self.slack)


def case(source, reported, setting, reference, model, criterion, large=False, slack=0.0, **given):
    start = given.pop("start", None)
    tol = 1e-10 if len(reference.partition(".")[2]) > 6 else None

    def compute():
        return dp.solve(model(**given), criterion, start=start, tol=tol).objective

    return Case(source, reported, model.__name__, setting, reference, compute, large, slack)


# mean demand: s, S and cost
ZHENG_FEDERGRUEN = {
    10: (6, 40, "35.022"), 20: (14, 62, "49.173"), 22: (16, 68, "51.632"), 24: (18, 54, "53.518"),
    30: (23, 66, "57.819"), 40: (33, 87, "64.512"), 50: (42, 108, "70.975"),
    52: (44, 112, "72.246"), 59: (51, 126, "76.679"), 61: (52, 131, "77.929"),
    64: (55, 74, "78.402"), 70: (62, 81, "79.037"),
}  # fmt: skip
# demand, reported: the cost by penalty and lead time
ZIPKIN = {
    ("Poisson", True): {
        (4, 2): "4.40", (4, 3): "4.60", (4, 4): "4.73", (9, 2): "6.09", (9, 3): "6.53",
        (9, 4): "6.84", (19, 2): "7.66", (19, 4): "8.89",
    },
    ("Poisson", False): {
        (4, 1): "4.04", (9, 1): "5.44", (19, 1): "6.68", (19, 3): "8.36", (39, 1): "7.84",
        (39, 2): "9.11", (39, 3): "10.04", (39, 4): "10.79",
    },
    ("geometric", True): {(4, 2): "10.24", (4, 4): "10.61", (19, 2): "20.89", (19, 4): "22.95"},
    ("geometric", False): {(39, 4): "29.36"},
}  # fmt: skip
# shelf life, lead time, waste cost: the mean simulated cost under LIFO and FIFO
FARRINGTON = {
    (2, 1, 7): (1553, 1457), (2, 1, 10): (1571, 1463), (2, 2, 7): (1551, 1461),
    (2, 2, 10): (1569, 1469), (3, 1, 7): (1490, 1424), (3, 1, 10): (1498, 1425),
    (3, 2, 7): (1513, 1435), (3, 2, 10): (1526, 1437),
}  # fmt: skip
JACK = {
    (0, 0): ("421.414", "429.946"), (10, 10): ("574.948", "580.963"),
    (20, 0): ("554.948", "559.980"), (0, 20): ("567.769", "563.861"),
    (20, 20): ("636.990", "603.491"), (5, 15): ("577.226", "573.861"),
    (15, 5): ("565.775", "572.963"),
}  # fmt: skip
SUTTON_BARTO_GRID = {
    "layout": ".A.B.\n.....\n...b.\n.....\n.a...",
    "jumps": {"A": "a", "B": "b"},
    "rewards": {"A": 10, "B": 5},
    "step_reward": 0,
    "bump_reward": -1,
}
WAGNER_WHITIN = {
    "demands": [69, 29, 36, 61, 61, 26, 34, 67, 45, 67, 79, 56],
    "setup_cost": [85, 102, 102, 101, 98, 114, 105, 86, 119, 110, 98, 114],
    "holding_cost": 1,
}


def perishable(life: int, lead: int, waste: float, issue: Any) -> dp.MDP:
    return models.perishable_inventory(
        models.rounded(gamma(4)), shelf_life=life, lead_time=lead, issue=issue, waste_cost=waste,
        unit_cost=3, shortage_cost=5, holding_cost=1, max_order=10,
    )  # fmt: skip


def year_after_warmup(*setting: Any) -> float:
    """The discounted cost of 365 periods that follow 100 from empty, under the optimal policy."""
    mdp = perishable(*setting)
    policy = dp.solve(mdp, dp.Discounted(0.99)).policy
    costs = [dp.evaluate(mdp, dp.FiniteHorizon(n, 0.99), policy).objective for n in (100, 465)]
    return (costs[1] - costs[0]) / 0.99**100


def inventory() -> Iterator[Case]:
    for mean, (_, _, cost) in ZHENG_FEDERGRUEN.items():
        yield case(
            "Zheng and Federgruen 1991", True, f"mean {mean}", cost, models.periodic_review,
            AVERAGE, demand=poisson(mean), holding_cost=1, backorder_cost=9, fixed_cost=64,
        )  # fmt: skip
    yield case(
        "Snyder and Shen 2019", True, "Example 4.7", "8.034111561", models.periodic_review, AVERAGE,
        demand=poisson(6), holding_cost=1, backorder_cost=4, fixed_cost=5,
    )  # fmt: skip
    for reported, setting, value, criterion in (
        (True, "3 periods", "4.1875", dp.FiniteHorizon(3)),
        (False, "discount 0.9", "17.5318", dp.Discounted(0.9)),
        (False, "average", "2.2045", AVERAGE),
    ):
        yield case("Puterman 1994", reported, setting, value, models.puterman_inventory, criterion)
    yield case(
        "Wagner and Whitin 1958",
        True,
        "12 months",
        "864",
        models.lot_sizing,
        TOTAL,
        **WAGNER_WHITIN,
    )
    for (name, reported), costs in ZIPKIN.items():
        demand = poisson(5) if name == "Poisson" else geom(1 / 6, loc=-1)
        for (penalty, lead), cost in costs.items():
            yield case(
                "Zipkin 2008", reported, f"{name}, penalty {penalty}, lead time {lead}", cost,
                models.lost_sales, AVERAGE, large=lead == 4 and (penalty > 4 or name != "Poisson"),
                demand=demand, lead_time=lead, holding_cost=1, shortage_cost=penalty,
            )  # fmt: skip
    for (life, lead, waste), means in FARRINGTON.items():
        for issue, mean in zip(("lifo", "fifo"), means, strict=True):
            yield Case(
                "Farrington and others 2025", True, "perishable_inventory",
                f"life {life}, lead time {lead}, waste {waste}, {issue}", str(mean),
                partial(year_after_warmup, life, lead, waste, issue), life + lead > 3, slack=1,
            )  # fmt: skip


def queueing() -> Iterator[Case]:
    for arrival, service, reward, welfare in (
        (1, 2, 5, "4.015873016"), (0.9, 1, 20, "13.583995188"), (0.5, 1, 7.5, "2.790322581")
    ):  # fmt: skip
        yield case(
            "Naor 1969, by its formula", False, f"rates {arrival} and {service}, reward {reward}",
            welfare, models.admission_control, AVERAGE,
            arrival_rate=arrival, service_rate=service, reward=reward, holding_cost=1,
        )  # fmt: skip
    yield case(
        "The c-mu rule", False, "two classes", "1.535104364", models.priority_queue, AVERAGE,
        arrival_rates=[0.3, 0.2], service_rates=[2, 0.6], holding_costs=[1, 2], capacity=45,
    )  # fmt: skip
    for arrival, fast, slow, present in (
        (0.5, 1, 0.2, "0.923986082"), (0.9, 1, 0.2, "3.45532624"),
        (0.01, 1, 0.15, "0.01010101"), (2, 3, 1, "1.315508021"),
    ):  # fmt: skip
        yield case(
            "Lin and Kumar 1984", False, f"rates {arrival}, {fast} and {slow}", present,
            models.slow_server, AVERAGE,
            arrival_rate=arrival, fast_rate=fast, slow_rate=slow, capacity=150,
        )  # fmt: skip
    for name, arrival, second, present in (
        ("IL", 0.3, 1.5, "0.671"), ("BL", 0.3, 1, "0.843"),
        ("IM", 0.6, 1.5, "2.084"), ("BM", 0.6, 1, "2.829"),
    ):  # fmt: skip
        yield case(
            "Dai and Gluzman 2022", False, name, present, models.criss_cross, AVERAGE,
            large=arrival > 0.3, arrival_rates=[arrival] * 2, service_rates=[2, second, 2],
        )  # fmt: skip
    yield case(
        "Dai and Gluzman 2022; optimum by Baek", True, "capacity 200", "45.85", models.n_network,
        AVERAGE, large=True, arrival_rates=[1.235, 0.38], service_rates=[1, 1], help_rate=0.5,
        holding_costs=[3, 1], capacity=200,
    )  # fmt: skip


def scheduling() -> Iterator[Case]:
    yield case(
        "Pinedo 2012", True, "Example 3.4.5", "370", models.single_machine, TOTAL,
        processing_times=[121, 79, 147, 83, 130], due_dates=[260, 266, 266, 336, 337],
    )  # fmt: skip
    yield case(
        "Pinedo 2012", True, "Example 3.3.3", "2", models.single_machine, TOTAL,
        processing_times=[7, 8, 4, 6, 6], due_dates=[9, 17, 18, 19, 21], objective="tardy_jobs",
    )  # fmt: skip
    yield case(
        "Pinedo 2012", False, "Example 3.6.3", "67", models.single_machine, TOTAL,
        processing_times=[12, 8, 15, 9], weights=[4, 5, 3, 5], due_dates=[16, 26, 25, 27],
    )  # fmt: skip
    yield case(
        "WSEPT", False, "six jobs", "46.55", models.stochastic_jobs, TOTAL,
        rates=[0.5, 2, 1, 0.25, 4, 1.25], weights=[3, 1, 4, 2, 1, 5],
    )  # fmt: skip


def maintenance_and_pricing() -> Iterator[Case]:
    book, machine = "Hillier and Lieberman", models.machine_maintenance
    yield case(book, False, "average", "1667", machine, AVERAGE)
    yield case(book, False, "discount 0.9", "14949", machine, dp.Discounted(0.9))
    yield case(
        "Tijms 2003", True, "Example 6.1.1", "0.433789954", models.tijms_maintenance, AVERAGE
    )
    prices, steps = np.arange(1, 6, 0.02), 1000
    revenues = {1: "2.40", 2: "4.11", 3: "5.43", 4: "6.47", 5: "7.30", 10: "9.46", 20: "10.00"}
    for stock, revenue in revenues.items():
        yield case(
            "Gallego and van Ryzin 1994", False, f"stock {stock}", revenue,
            models.dynamic_pricing, dp.FiniteHorizon(steps), stock=stock, prices=prices,
            mean_demands=10 * np.exp(1 - prices) / steps,
        )  # fmt: skip


def textbook() -> Iterator[Case]:
    for model, setting, value, criterion in (
        (models.toymaker, "average", "2.000", AVERAGE),
        (models.toymaker, "4 periods", "12.222", dp.FiniteHorizon(4)),
        (models.toymaker, "discount 0.9", "22.2", dp.Discounted(0.9)),
        (models.taxicab, "average", "13.34", AVERAGE),
        (models.taxicab, "discount 0.9", "121.65", dp.Discounted(0.9)),
        (models.automobile, "average", "-150.95", AVERAGE),
        (models.automobile, "discount 0.97", "-3925", dp.Discounted(0.97)),
    ):
        yield case("Howard 1960", False, setting, value, model, criterion)
    book, discounted = "Sutton and Barto 2018", dp.Discounted(0.9)
    yield case(
        book,
        True,
        "cell A",
        "24.4",
        models.gridworld,
        discounted,
        start=(0, 1),
        **SUTTON_BARTO_GRID,
    )
    for capital, chance in {25: "0.16", 50: "0.40", 75: "0.64"}.items():
        yield case(book, False, f"capital {capital}", chance, models.gambler, TOTAL, start=capital)
    book += "; digits by a third party"
    for cars, (original, exercise) in JACK.items():
        yield case(book, True, f"{cars}", original, models.car_rental, discounted, start=cars)
        yield case(
            book, True, f"Exercise 4.7, {cars}", exercise, models.car_rental, discounted,
            start=cars, free_moves=1, parking_cost=4,
        )  # fmt: skip


CASES = [*inventory(), *queueing(), *scheduling(), *maintenance_and_pricing(), *textbook()]
