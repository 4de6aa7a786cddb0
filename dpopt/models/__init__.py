"""Ready-made models. Each is a plain function that returns an `MDP`, to use or to copy.

Where a cap is left out the model chooses a truncation, and `solve` widens it as far as the
question needs. Each argument is checked against its type:

| Type | Values |
| --- | --- |
| `Number`, `Amount`, `Positive`, `Probability` | Finite; 0 or more; above 0; from 0 to 1 |
| `Count`, `Size` | A whole number from 0; from 1 |
| `Delay`, `Span` | The same, up to 365 periods |
| A plural, such as `Amounts`; `AmountRows` | A list of them; a list of lists |
| `AmountEach`, `SizeEach` | One for all, or a list |
| `Units`; `UnitsByPeriod` | What `distribution` reads, on whole numbers from 0; a list of those |
"""

from collections.abc import Callable

from dpopt.core.builders.noise import distribution, rounded
from dpopt.core.mdp import MDP
from dpopt.models.grids import gridworld
from dpopt.models.howard import automobile, taxicab, toymaker
from dpopt.models.inventory import lot_sizing, periodic_review, seasonal_inventory
from dpopt.models.maintenance import machine_maintenance, replacement, tijms_maintenance
from dpopt.models.networks import (
    criss_cross,
    n_network,
    parallel_queues,
    priority_queue,
    tandem_queues,
)
from dpopt.models.pipelines import lost_sales, lost_sales_system, perishable_inventory
from dpopt.models.queueing import admission_control, service_rate_control, slow_server
from dpopt.models.revenue import dynamic_pricing, job_acceptance
from dpopt.models.scheduling import sequence, single_machine, stochastic_jobs
from dpopt.models.textbook import car_rental, forest, gambler, puterman_inventory, random_model
from dpopt.models.truncation import widened

FAMILIES: dict[str, list[Callable[..., MDP]]] = {
    "Inventory": [
        periodic_review,
        seasonal_inventory,
        lot_sizing,
        lost_sales,
        perishable_inventory,
    ],
    "Queueing": [
        admission_control,
        service_rate_control,
        slow_server,
        parallel_queues,
        priority_queue,
        tandem_queues,
        criss_cross,
        n_network,
    ],
    "Scheduling": [single_machine, stochastic_jobs, job_acceptance],
    "Maintenance and revenue": [
        replacement,
        machine_maintenance,
        tijms_maintenance,
        dynamic_pricing,
    ],
    "Textbook": [
        gridworld,
        car_rental,
        gambler,
        forest,
        puterman_inventory,
        random_model,
        toymaker,
        taxicab,
        automobile,
    ],
}
LIBRARY = {model.__name__: model for family in FAMILIES.values() for model in family}

__all__ = [
    "admission_control",
    "automobile",
    "car_rental",
    "criss_cross",
    "distribution",
    "dynamic_pricing",
    "forest",
    "gambler",
    "gridworld",
    "job_acceptance",
    "lost_sales",
    "lost_sales_system",
    "lot_sizing",
    "machine_maintenance",
    "n_network",
    "parallel_queues",
    "periodic_review",
    "perishable_inventory",
    "priority_queue",
    "puterman_inventory",
    "random_model",
    "replacement",
    "rounded",
    "seasonal_inventory",
    "sequence",
    "service_rate_control",
    "single_machine",
    "slow_server",
    "stochastic_jobs",
    "tandem_queues",
    "taxicab",
    "tijms_maintenance",
    "toymaker",
    "widened",
]
