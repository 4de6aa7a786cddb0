"""Under the average criterion: getting from the start into given recurrent classes.

Once the classes and the rule inside them are fixed, what is left is a problem of total reward, in
which settling in a class pays that class's long-run averages.
"""

from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp

from dpopt.algorithms.chains.long_run import LongRun
from dpopt.algorithms.kernels.base import Floats, Ints
from dpopt.solvers.constrained.problem import ConstrainedProblem


@dataclass(frozen=True)
class EntryProblem:
    problem: ConstrainedProblem  # each class is a group; the rows are those of the original
    origin: Ints
    owner: Ints  # of the original's pairs
    weights: Floats  # the original policy

    @staticmethod
    def into(
        problem: ConstrainedProblem, weights: Floats, flows: Floats, passing: bool = False
    ) -> "EntryProblem | None":
        """The classes are those of `weights` that carry flow; None if the start may miss them.

        With `passing`, a policy may cross one class on its way to another.
        """
        run, owner = LongRun(problem.chain(weights)), problem.graph.owner
        group = np.where(np.isin(run.label, run.label[owner[flows > 0]]), run.label, -1)
        safe, usable = problem.graph.surely_reaching(group >= 0)
        if not safe[problem.start > 0].all():
            return None
        stopping, origin = problem.stopping(usable & (passing | (group < 0)[owner]), group)
        members, inside = np.flatnonzero(group >= 0), np.flatnonzero(group[owner] >= 0)
        shares = sp.csr_array(
            ((run.stationary[owner] * weights)[inside], (inside, group[owner[inside]])),
            (len(owner), run.classes),
        )
        stops = sp.csr_array(
            (np.ones(len(members)), (group[members], np.flatnonzero(origin < 0))),
            (run.classes, len(origin)),
        )
        return EntryProblem(
            replace(stopping, rows=problem.rows @ shares @ stops), origin, owner, weights
        )

    def lift(self, weights: Floats) -> Floats:
        """A policy of `problem` as one of the original."""
        moving = np.zeros(len(self.owner))
        moving[self.origin[self.origin >= 0]] = weights[self.origin >= 0]
        return np.where(np.bincount(self.owner, moving)[self.owner] > 0, moving, self.weights)
