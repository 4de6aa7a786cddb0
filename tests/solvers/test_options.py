"""An option that a method would ignore is an error."""

import pytest

import dpopt as dp

TOYS, NINE, FOUR = dp.models.toymaker(), dp.Discounted(0.9), dp.FiniteHorizon(4)


@pytest.mark.parametrize(
    ("criterion", "method", "options", "message"),
    [
        (NINE, "dual_lp", {"history": True}, "'history' is for auto"),
        (NINE, "value_iteration", {"initial_value": 0, "initial_policy": [0, 0]}, "one warm start"),
        (NINE, "decomposition", {}, "needs limits"),
        (NINE, "primal_lp", {"subject_to": "reward >= 0"}, "cannot take limits"),
        (NINE, "auto", {"subject_to": "reward >= 0", "history": True}, "does not go with limits"),
        (FOUR, "auto", {"initial_value": 0}, "Leave out the warm start"),
        (FOUR, "value_iteration", {"max_iterations": 3}, "takes 4 iterations"),
    ],
)
def test_refused(criterion, method, options, message):
    with pytest.raises(dp.ModelError, match=message):
        dp.solve(TOYS, criterion, method, **options)


def test_progress_is_shown_under_limits(monkeypatch, capsys):
    monkeypatch.setattr("dpopt.algorithms.budget.QUIET_SECONDS", 0)
    dp.solve(TOYS, NINE, subject_to="time_in(in_favour) <= 7", progress=True)
    assert "solving" in capsys.readouterr().err
