"""When to repair or replace a machine that wears."""

from typing import Any

import numpy as np
import pandas as pd

from dpopt.core.mdp import MDP
from dpopt.models.parameters import Amount, AmountEach, Size, Units, checked, each


@checked
def replacement(
    wear: Units,
    *,
    failure_level: Size,
    preventive_cost: Amount,
    failure_cost: Amount,
    operating_costs: AmountEach = 0,
) -> MDP:
    """Condition-based replacement; a control limit is optimal.

    Inspect the `condition`, from 0 (new) to `failure_level` (failed). "keep" or "replace" the
    machine, at once; a failed one must be replaced. It then runs for a period, at the operating
    cost of its condition, and wears. Starts new.

    Args:
        wear: the distribution of the wear in one period.
        failure_level: the condition at which the machine has failed.
        preventive_cost: to replace a working machine.
        failure_cost: to replace a failed one.
        operating_costs: per period; one for all, or a list by condition below `failure_level`.

    Returns:
        The model, with the metrics `failures` and `replacements`.

    Raises:
        ModelError: an argument is not valid, or the model is too large.

    Examples:
        Steady wear is replaced just before failure, for 3 in every 4 periods.

        >>> import dpopt as dp
        >>> mdp = dp.models.replacement(1, failure_level=5, preventive_cost=3, failure_cost=20)
        >>> round(dp.solve(mdp, dp.Average()).objective, 4)
        0.75
    """
    operating = each(operating_costs, "operating_costs", range(failure_level), "failure_level")

    def cost(condition: Any, action: Any, running: Any) -> Any:
        price = np.where(condition == failure_level, failure_cost, preventive_cost)
        return price * (action == "replace") + operating[running]

    return MDP.from_equation(
        states={"condition": range(failure_level + 1)},
        actions=["keep", "replace"],
        noise={"wear": wear.lumped(failure_level)},
        post_decision={"running": lambda condition, action: condition * (action == "keep")},
        feasible=lambda running: running < failure_level,
        next_state=lambda running, wear: np.minimum(running + wear, failure_level),
        cost=cost,
        metrics={
            "failures": lambda condition: condition == failure_level,
            "replacements": lambda action: action == "replace",
        },
        start=0,
    )


@checked
def machine_maintenance() -> MDP:
    """Hillier and Lieberman's machine, inspected weekly. An overhaul or a new one takes a week.

    Returns:
        The model, with four states and costs per week. Starts new.

    Examples:
        >>> import dpopt as dp
        >>> mdp = dp.models.machine_maintenance()
        >>> round(dp.solve(mdp, dp.Average()).objective)
        1667
    """
    renew = 6000, {"new": 1.0}
    choices: dict[str, dict[str, Any]] = {
        "new": {
            "do_nothing": (0, {"minor_wear": 7 / 8, "major_wear": 1 / 16, "inoperable": 1 / 16})
        },
        "minor_wear": {
            "do_nothing": (1000, {"minor_wear": 3 / 4, "major_wear": 1 / 8, "inoperable": 1 / 8}),
            "replace": renew,
        },
        "major_wear": {
            "do_nothing": (3000, {"major_wear": 1 / 2, "inoperable": 1 / 2}),
            "overhaul": (4000, {"minor_wear": 1.0}),
            "replace": renew,
        },
        "inoperable": {"replace": renew},
    }
    return _from_choices(choices)


@checked
def tijms_maintenance() -> MDP:
    """Tijms's equipment, inspected daily, in condition 1 (new) to 5 (failed).

    A preventive repair takes a day. A failure takes two, of which state 6 is the second.

    Returns:
        The model, with costs per day. Starts in condition 1.

    Examples:
        Example 6.1.1 of Tijms (2003).

        >>> import dpopt as dp
        >>> mdp = dp.models.tijms_maintenance()
        >>> round(dp.solve(mdp, dp.Average()).objective, 4)
        0.4338
    """
    choices: dict[int, dict[str, Any]] = {
        1: {"run": (0, {1: 0.9, 2: 0.1})},
        2: {"run": (0, {2: 0.8, 3: 0.1, 4: 0.05, 5: 0.05}), "repair": (7, {1: 1})},
        3: {"run": (0, {3: 0.7, 4: 0.1, 5: 0.2}), "repair": (7, {1: 1})},
        4: {"run": (0, {4: 0.5, 5: 0.5}), "repair": (5, {1: 1})},
        5: {"repair": (10, {6: 1})},
        6: {"repair": (0, {1: 1})},
    }
    return _from_choices(choices)


def _from_choices(choices: dict[Any, dict[str, Any]]) -> MDP:
    """From each state's actions, with the cost and next states of each; the first state starts."""
    rows = [
        (state, action, after, chance, cost)
        for state, actions in choices.items()
        for action, (cost, outcomes) in actions.items()
        for after, chance in outcomes.items()
    ]
    table = pd.DataFrame(rows, columns=["state", "action", "next_state", "probability", "cost"])
    return MDP.from_table(table, start=rows[0][0])
