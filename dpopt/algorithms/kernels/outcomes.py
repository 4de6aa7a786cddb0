"""From the outcomes of each pair to its row of the transition matrix, and its expectations."""

from dpopt.algorithms.kernels.base import Floats, Ints, kernel, unsigned


@kernel
def merge_outcomes(
    points: Ints,
    chances: Floats,
    point_rows: Ints,
    chance_rows: Ints,
    state_at: Ints,
    mass: Floats,
    lengths: Ints,
    columns: Ints,
    weights: Floats,
) -> int:
    """Add up the outcomes of each row that lead to one state.

    Row i has the outcomes `points[point_rows[i]]`, with `chances[chance_rows[i]]`. `mass` is a
    zero for each state, and is left so. Returns the number of entries written; or -1 - k if outcome
    k, counted over all rows, is possible but leads to no state.
    """
    end, outcomes = 0, points.shape[1]
    for row in range(len(point_rows)):
        begin, own, odds, k = end, points[point_rows[row]], chances[chance_rows[row]], 0
        while k < outcomes:
            point, chance = own[unsigned(k)], 0.0
            while k < outcomes and own[unsigned(k)] == point:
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


@kernel
def pair_means(pair: Ints, chance: Floats, values: Floats, means: Floats, sums: Floats) -> bool:
    """Each pair's mean, and whether any pair's values vary. `sums` is pairs x 3, and starts at 0.

    A value that is the same on all possible outcomes is kept to the last digit.
    """
    varies, k = False, 0
    while k < len(pair):
        at = pair[k]
        mass, total, varied, first = sums[at, 0], sums[at, 1], sums[at, 2] > 0, means[at]
        while k < len(pair) and pair[unsigned(k)] == at:
            weight, value = chance[unsigned(k)], values[unsigned(k)]
            first = value if mass == 0 else first
            if weight != 0:
                mass, total, varied = (
                    mass + weight,
                    total + weight * value,
                    varied | (value != first),
                )
            k += 1
        sums[at, 0], sums[at, 1], sums[at, 2] = mass, total, varied
        means[at], varies = total / mass if varied else first, varies | varied
    return varies


@kernel
def in_matrix_order(pair: Ints, next_state: Ints, chance: Floats) -> bool:
    """Whether these are the entries of a sparse matrix as it is stored: sorted, none twice or 0."""
    for k in range(len(pair)):
        same = k > 0 and pair[k] == pair[k - 1]
        if not chance[k] > 0 or (k > 0 and pair[k] < pair[k - 1]):
            return False
        if same and next_state[k] <= next_state[k - 1]:
            return False
    return True
