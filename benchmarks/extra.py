"""Families of other shapes, on which `auto` has been at its slowest."""

import numpy as np
from scipy.stats import binom

from benchmarks.workloads import all_pairs, garnet, maze, pack


def open_field(size=300, discount=0.999):
    """The maze with no rough cells, so that far from the goal all actions tie."""
    work = maze(size, discount)
    return work._replace(reward=np.sign(work.reward))


def forest(ages=100_000, discount=0.99):
    """Cut a stand, or let it age at the risk of fire; each round settles one more age."""
    age, cut = all_pairs(ages, 2)
    older, mature = np.where(cut, 0, np.minimum(age + 1, ages - 1)), age == ages - 1
    reward = np.where(cut, (age > 0) + 1.0 * mature, 4.0 * mature)
    return pack(age, cut, reward, np.stack([0 * age, older], 1), np.array([0.1, 0.9]), discount)


def fishery(size=2000, quotas=50, discount=0.97):
    """Harvest a share of a stock that regrows at random; few states and many actions."""
    stock, quota = all_pairs(size, quotas)
    left = stock * (1 - quota / quotas)
    grown = (left + 0.6 * left * (1 - left / size) + 2)[:, None] * np.linspace(0.7, 1.3, 21)
    successors = np.minimum(grown.round().astype(int), size - 1)
    chances = binom.pmf(np.arange(21), 20, 0.5)
    return pack(stock, quota, np.sqrt(stock - left), successors, chances, discount)


def gambler(goal=1000, discount=0.9999):
    """Any stake up to the purse, at poor odds; rows of two entries, and many ties."""
    purse, stake = all_pairs(goal + 1, goal // 2 + 1)
    allowed = (stake <= np.minimum(purse, goal - purse)) & ((stake > 0) | (purse % goal == 0))
    purse, stake = purse[allowed], stake[allowed]
    reward = 0.4 * ((purse + stake == goal) & (stake > 0))
    successors = np.stack([purse + stake, purse - stake], 1)
    return pack(purse, stake, reward, successors, np.array([0.4, 0.6]), discount)


def certain_garnet(states=200_000):
    """One random successor for each action: long paths into a few cycles."""
    return garnet(states, 4, 1)


EXTRA = (open_field, forest, fishery, gambler, certain_garnet)
