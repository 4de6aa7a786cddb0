"""Fitting targets at fixed inputs, again and again: by least squares, or by scikit-learn."""

import warnings
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from dpopt.algorithms.kernels.base import Floats
from dpopt.approximate.features import polynomial
from dpopt.errors import DpoptError, ModelError

Predict = Callable[[Floats], Floats]
Fit = Callable[[Floats], Predict]


class Regressor(Protocol):
    """A regressor of scikit-learn."""

    def predict(self, inputs: Any, /) -> Any: ...


def usual_features(features: Any, regressor: Any) -> Any:
    """By default a regressor gets the state variables, and least squares a quadratic in them."""
    return polynomial(2 if regressor is None else 1) if features is None else features


def orthonormal(inputs: Floats, weight: Floats) -> Floats:
    """The matrix B for which `inputs @ B` has the same span, and orthonormal weighted columns."""
    weighted = inputs * np.sqrt(weight)[:, None]
    sizes = np.linalg.norm(weighted, axis=0)
    sizes[sizes == 0] = 1.0
    _, strength, directions = np.linalg.svd(weighted / sizes, full_matrices=False)
    kept = strength > 1e-10 * strength[0]
    return directions[kept].T / strength[kept] / sizes[:, None]


def fitter(regressor: Any, inputs: Floats, weight: Floats, rng: np.random.Generator) -> Fit:
    """A function from targets to a predictor. The user's regressor is copied, never changed."""
    if regressor is None:
        basis = orthonormal(inputs, weight)
        projection = basis @ (inputs @ basis * weight[:, None]).T
        return lambda targets: (projection @ targets).__rmatmul__
    try:
        from sklearn.base import clone, is_regressor
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.utils.validation import has_fit_parameter
    except ImportError:
        raise DpoptError("A regressor needs scikit-learn: pip install 'dpopt[learn]'") from None
    if isinstance(regressor, type) or not (
        hasattr(regressor, "get_params") and is_regressor(regressor)
    ):
        raise ModelError(
            "regressor must be a scikit-learn regressor, such as ExtraTreesRegressor(), not "
            f"{regressor!r:.60}."
        )
    own = clone(regressor)
    settings = own.get_params()
    unseeded = [n for n, value in settings.items() if n.endswith("random_state") and value is None]
    own.set_params(**dict.fromkeys(unseeded, int(rng.integers(2**31))))
    rows, options = np.arange(len(inputs)), {}
    if has_fit_parameter(own, "sample_weight"):
        options["sample_weight"] = weight / weight.mean()
    else:
        rows = rows.repeat(weight.astype(int))

    def fit(targets: Floats) -> Predict:
        # Targets are standardised, since neural networks fit others badly.
        centre = targets.mean() if settings.get("fit_intercept", True) else 0.0
        spread = targets.std() or 1.0
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)  # the next targets differ anyway
            try:
                own.fit(inputs[rows], (targets[rows] - centre) / spread, **options)
                own.predict(inputs[:1])
            except ValueError as error:
                raise ModelError(f"The regressor failed on {len(rows):,} rows: {error}") from error
        return lambda at: centre + spread * own.predict(at) if len(at) else np.empty(0)

    return fit
