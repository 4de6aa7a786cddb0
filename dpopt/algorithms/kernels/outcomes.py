"""Turning the outcomes of a system equation into rows of a transition matrix."""

from dpopt.algorithms.kernels.base import Floats, Ints, kernel, unsigned


@kernel
def merge_outcomes(
    points: Ints,
    chances: Floats,
    state_at: Ints,
    mass: Floats,
    lengths: Ints,
    columns: Ints,
    weights: Floats,
) -> int:
    """Add up the outcomes of each row that lead to one state.

    `points` is rows x outcomes, and `chances` has one row or as many. `mass` is a zero for each
    state, and is left so. Returns the number of entries written; or -1 - k if the flat position k
    is possible but leads to no state.
    """
    end, outcomes = 0, points.shape[1]
    for row in range(len(points)):
        begin, odds, k = end, chances[row if len(chances) > 1 else 0], 0
        while k < outcomes:
            point, chance = points[row, unsigned(k)], 0.0
            while k < outcomes and points[row, unsigned(k)] == point:
                chance += odds[unsigned(k)]
                k += 1
            if chance > 0:
                state = state_at[point] if point >= 0 else -1
                if state < 0:
                    while odds[k - 1] == 0:
                        k -= 1
                    return -(row * outcomes + k)
                if mass[unsigned(state)] == 0:
                    columns[unsigned(end)] = state
                    end += 1
                mass[unsigned(state)] += chance
        if columns[begin] > columns[end - 1]:  # more demand, less stock: reversed, it is sorted
            for k in range((end - begin) // 2):
                low, high = unsigned(begin + k), unsigned(end - 1 - k)
                columns[low], columns[high] = columns[high], columns[low]
        for k in range(begin, end):
            state = columns[unsigned(k)]
            weights[unsigned(k)], mass[unsigned(state)] = mass[unsigned(state)], 0.0
        lengths[row] = end - begin
    return end
