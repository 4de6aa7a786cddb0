import numpy as np
import pytest

import dpopt as dp

ARRIVAL = {"rate": 2, "when": lambda queue: queue < 4, "change": {"queue": 1}}
SERVICE = {"rate": lambda queue, speed: speed * (queue > 0), "change": {"queue": -1}}


def queue(arrival=ARRIVAL, **changes):
    given = {
        "states": {"queue": range(5)},
        "actions": {"speed": [3]},
        "events": {"arrival": arrival, "service": SERVICE},
        "cost": lambda queue: queue,
        "metrics": {"throughput": "service", "full": lambda queue: queue == 4},
    }
    return dp.MDP.from_events(**given | changes)


def test_a_finite_queue_has_its_closed_form():
    shares = (2 / 3) ** np.arange(5)
    shares /= shares.sum()
    solution = dp.solve(queue(ARRIVAL | {"reward": 10}), dp.Average())
    throughput = 2 * (1 - shares[-1])
    assert solution.objective == pytest.approx(10 * throughput - shares @ range(5))
    assert solution.metrics.tolist() == pytest.approx([throughput, shares[-1]])


def test_an_event_that_changes_nothing_is_still_paid():
    lost = {"rate": 2, "next_state": lambda queue: np.minimum(queue + 1, 4), "cost": 1}
    assert dp.solve(queue(lost, cost=None), dp.Average()).objective == pytest.approx(2)


def test_variables_that_an_event_leaves_out_stay():
    mdp = dp.MDP.from_events(
        states={"mode": ["up", "down"], "faults": range(3)},
        actions=["run"],
        events={
            "fail": {"rate": 1, "when": lambda mode: mode == "up", "next_state": {"mode": "down"}},
            "count": {"rate": 4, "when": lambda mode: mode == "down", "change": {"faults": 1}},
        },
        cost=1,
        terminal=[("up", 2), ("down", 2)],
        start={"mode": "up", "faults": 0},
    )
    assert dp.solve(mdp, dp.Total()).objective == pytest.approx(1.5)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"arrival": {"rate": 2, "change": 1}}, r"queue=5.*state \(queue=4\).*event 'arrival'"),
        ({"arrival": ARRIVAL | {"rate": lambda queue: 2 - queue}}, r"is -1 in state \(queue=3\)"),
        ({"arrival": ARRIVAL | {"rewards": 1}}, "Did you mean 'reward'"),
        ({"arrival": {"rate": 1}}, "either change or next_state"),
        ({"arrival": (1, 1)}, "must be like"),
        ({"metrics": {"served": "servic"}}, "Did you mean 'service'"),
        ({"cost": None}, "a cost to minimise"),
    ],
)
def test_faults_are_explained(changes, words):
    with pytest.raises(dp.ModelError, match=words):
        queue(**changes)
