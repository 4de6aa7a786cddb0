"""Noise means what its user meant, and its tails count as far as a cost needs."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import dpopt as dp
from dpopt.models import distribution, rounded

newer = pytest.mark.skipif(not hasattr(stats, "Binomial"), reason="needs scipy 1.16")


def means(noise, cost, states=range(1)):
    return dp.MDP.from_equation(
        states={"x": states}, actions=["a"], noise={"w": noise}, next_state=lambda x: x, cost=cost
    ).amounts


@pytest.mark.parametrize(
    ("noise", "cost", "right"),
    [
        (stats.geom(0.1), lambda w: 1.1**w, 11),
        (stats.geom(0.6), lambda w: 2**w, 6),  # which overflows an integer
        (stats.poisson(5), lambda w: np.exp(2.0 * w), np.exp(5 * (np.e**2 - 1))),
        (stats.binom(400, 0.5), lambda w: 0.3**w * 1e70, 0.65**400 * 1e70),
        (stats.binom(200, 0.1), lambda w: 4.0**w, 1.3**200),
        (
            stats.dlaplace(0.5),
            lambda w: np.exp(-0.4 * w),
            np.tanh(0.25) * (1 + sum(1 / np.expm1([0.1, 0.9]))),
        ),
        (stats.zipf(6.5), lambda w: w**3.0, special.zeta(3.5) / special.zeta(6.5)),
        (stats.zipf(2.5), lambda w: w, stats.zipf(2.5).mean()),
        (
            stats.zipf(3.5),
            lambda w: np.maximum(w - 2, 0),
            (special.zeta(2.5) + 1) / special.zeta(3.5) - 2,
        ),
        (stats.geom(2.5e-4), lambda w: w * w, (2 - 2.5e-4) / 2.5e-4**2),
        (stats.geom(2.5e-4), lambda w: w > 40_000, (1 - 2.5e-4) ** 40_000),
        (stats.poisson(5), lambda w: 1e30 * (w > 40), 1e30 * stats.poisson.sf(40, 5)),
        (stats.poisson(100), lambda w: 2**w, np.exp(100)),
        (stats.binom(70, 0.5), lambda w: 0.5 * 2**w, 0.5 * 1.5**70),
        ({1e19: 0.5, 0: 0.5}, lambda w: w, 5e18),
        ([1.5, 2.5], lambda w: w, 2),
        (rounded(stats.norm(), lowest=50), lambda w: w, 50),
        (stats.zipf(3.2), lambda w: np.minimum(w, 2) ** 2, 4 - 3 / special.zeta(3.2)),
        (
            stats.poisson(3),
            lambda w: np.array([0, 1e9])[1 * (w > 22)],
            1e9 * stats.poisson.sf(22, 3),
        ),
        (
            rounded(stats.expon(scale=10)),
            lambda w: np.exp(0.09 * w),
            2 * np.sinh(0.05) / np.expm1(0.01) - np.expm1(-0.05),
        ),
    ],
)
def test_a_tail_is_summed_as_far_as_the_cost_needs(noise, cost, right):
    assert means(noise, cost)[0] == pytest.approx(right, rel=1e-8)


def test_whole_numbers_neither_overflow_nor_lose_digits():
    states = range(10**7, 10**7 + 80)
    assert means(1, lambda x: 2 ** (x - 10**7), states).tolist() == [2.0**k for k in range(80)]
    assert means(1, lambda x: x * 2654435761 % 97, states).tolist() == [
        x * 2654435761 % 97 for x in states
    ]


def test_the_tail_of_noise_that_depends_on_the_state():
    found = means(lambda x: stats.geom(1 / x), lambda w: 1.1**w, [2, 10])
    assert found == pytest.approx([0.55 / 0.45, 11])


@pytest.mark.parametrize(
    ("noise", "cost"),
    [
        (stats.zipf(3.2), lambda w: w * w),
        (stats.zipf(2.5), lambda w: w**2.0),
        (stats.geom(0.5), lambda w: 2.0**w),
        (stats.geom(0.1), lambda w: (1 / 0.9) ** w),
        (stats.geom(0.5), lambda w: 3.0**w),
    ],
)
def test_a_tail_that_cannot_be_summed_is_refused_and_can_be_capped(noise, cost):
    with pytest.raises(dp.ModelError, match=r"noise 'w'.*np.minimum\(w, largest\)"):
        means(noise, cost)
    values = np.arange(1, 21)
    right = noise.pmf(values) @ cost(values) + noise.sf(20) * cost(20)
    assert means(noise, lambda w: cost(np.minimum(w, 20)))[0] == pytest.approx(right)


@pytest.mark.parametrize(
    "shock", [stats.norm(0, 8), stats.norm(-30, 2), stats.uniform(-5, 12), stats.laplace(2, 3)]
)
def test_a_shock_keeps_its_sign(shock):
    with pytest.raises(dp.ModelError, match="rounded"):
        means(shock, lambda w: w)
    assert means(rounded(shock), lambda w: w)[0] == pytest.approx(shock.mean(), abs=1e-9)


def test_rounding_far_from_zero_and_with_a_floor():
    assert rounded(stats.norm(1e6, 10)).mean == pytest.approx(1e6, abs=1e-6)
    floored = rounded(stats.norm(0, 8), lowest=0)
    assert (floored.values[0], floored.probabilities[0]) == (
        0,
        pytest.approx(stats.norm.cdf(1 / 16)),
    )
    assert rounded(stats.norm(-99, 1), lowest=3).values.tolist() == [3]


def test_newer_continuous_distributions():
    assert rounded(stats.Normal(mu=-3, sigma=2)).mean == pytest.approx(-3)
    assert rounded(stats.Uniform(a=0, b=2)).probabilities.tolist() == [0.25, 0.5, 0.25]
    two = stats.Mixture(
        [stats.Normal(mu=0, sigma=2), stats.Normal(mu=9, sigma=2)], weights=[0.5] * 2
    )
    assert rounded(two).mean == pytest.approx(4.5)
    with pytest.raises(dp.ModelError, match="is continuous"):
        distribution(two)


@newer
def test_newer_discrete_distributions():
    poisson = stats.make_distribution(stats.poisson)
    assert means(poisson(mu=4), lambda w: w * w)[0] == pytest.approx(20)
    assert means(lambda x: poisson(mu=x), lambda w: w, [1, 40]) == pytest.approx([1, 40])
    assert means(lambda x: stats.Binomial(n=x, p=0.5), lambda w: w, range(3)) == pytest.approx(
        [0, 0.5, 1]
    )


@pytest.mark.parametrize("sales", [[0] * 8 + [1, 0], [3, 0, 4], [0.0, 1.0], [1]])
def test_a_series_of_whole_numbers_is_not_guessed_at(sales):
    with pytest.raises(dp.ModelError, match=r"series.tolist\(\)"):
        distribution(series := pd.Series(sales))
    assert distribution(series.tolist()).mean == pytest.approx(np.mean(sales))
    assert distribution((series / series.sum()).to_dict()).mean == pytest.approx(
        np.average(series.index, weights=sales)
    )
    dated = pd.Series(sales, pd.date_range("2026-01-01", periods=len(sales)))
    assert distribution(dated).mean == pytest.approx(np.mean(sales))
    assert distribution(series.value_counts(normalize=True)).mean == pytest.approx(np.mean(sales))
