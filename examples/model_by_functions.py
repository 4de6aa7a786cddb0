"""Plain functions: when to service a delivery van that ages and may develop a fault."""

from typing import NamedTuple

import dpopt as dp


class Van(NamedTuple):
    months: int  # since its last service
    faulty: bool


def actions(van):
    return ["service"] if van.months == 8 else ["drive", "service"]


def transitions(van, action):
    if action == "service":
        yield Van(0, False), 1, {"cost": 300 + 500 * van.faulty}
        return
    risk = 1 if van.faulty else 0.04 * van.months
    yield Van(van.months + 1, True), risk, {"cost": 250, "months_faulty": 1}
    yield Van(van.months + 1, False), 1 - risk


mdp = dp.MDP.from_functions(Van(0, False), actions, transitions)
solution = dp.solve(mdp, dp.Average())
print(solution.policy.to_series().unstack())

by_the_book = dp.evaluate(mdp, dp.Average(), lambda van: actions(van)[0])
print(
    f"Best: {solution.objective:.2f} a month. Servicing only when due: {by_the_book.objective:.2f}."
)
assert solution.policy[2, True] == "service"
assert solution.objective < by_the_book.objective
