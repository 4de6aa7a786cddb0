"""The cross-check where values differ hugely in size, or HiGHS cannot finish."""

import numpy as np

import dpopt as dp

STAYING = np.eye(3)[:, None].repeat(2, axis=1)
PENALISED = dp.MDP.from_arrays(STAYING, costs=[[1, 1.01], [1e12, 1e12], [0, 0]])


def test_a_huge_value_excuses_nothing_elsewhere():
    assert not dp.crosscheck(PENALISED, dp.Discounted(0.999), policy=[1, 0, 0]).agree
    assert not dp.crosscheck(PENALISED, dp.Discounted(0.99), value=[101, 1e14, 0]).agree
    assert dp.crosscheck(PENALISED, dp.Discounted(0.999), policy=[0, 0, 0]).agree


def test_noise_on_a_zero_is_no_disagreement():
    assert dp.crosscheck(PENALISED, dp.Discounted(0.99), value=[100, 1e14, 1e-12]).agree


def test_falls_back_on_a_basis(monkeypatch):
    def stall(*_):
        raise dp.ConvergenceError("HiGHS reached its limit.")

    monkeypatch.setattr("dpopt.solving.unconstrained._linear_program", stall)
    report = dp.crosscheck(dp.MDP.from_arrays(STAYING, costs=[[1, 2]] * 3), dp.Discounted(0.9))
    assert report.agree
    assert report.conditions.index[-1].startswith("HiGHS from the basis of")


def test_summary_explains_infinite_totals():
    assert "infinite in 2 of 3 states" in repr(dp.solve(PENALISED, dp.Total()))
