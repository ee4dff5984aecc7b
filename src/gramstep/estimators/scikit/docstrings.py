"""The text that these estimators' docstrings share, in the form of `estimators/docstrings.py`.

$copy_X
copy_X : bool, default=True
    X is never overwritten, whatever this says.

$positive
positive : bool, default=False
    Keep every coefficient at 0 or above.

$their_tol
tol : float, default=1e-4
    The fit stops once the objective's relative gap is below the square of this, kept between 1e-14 and 1e-8.

$their_random_state
random_state : int, RandomState, Generator or None, default=None
    Seeds the order of the rows, for a solver that takes one at a time. None means 0.

$precompute
precompute : bool or array-like of shape (n_features, n_features), default=False
    The optimum is the same either way, and the solver forms its own Gram matrix. One with another diagonal is refused.

$precompute_auto
precompute : "auto" or bool, default="auto"
    The optimum is the same either way. The solver forms a Gram matrix from X where one pays.

$selection
selection : {"cyclic", "random"}, default="cyclic"
    The optimum is the same either way, and the solver keeps its own order.

$l1_max_iter
max_iter : int, default=1000
    The most steps. A fit that stops short warns.

$l1_grid
eps : float, default=1e-3
    If `alphas` is a count, the ratio of the weakest strength to the strongest.
alphas : int or array-like, default=100
    The strengths to try. A count gives a grid that starts at the weakest that keeps every coefficient zero.

$their_cv
cv : int, splitter or iterable, default=None
    A count of unshuffled folds, a scikit-learn splitter, or (train, test) pairs of indices. None is 5.

$glm_alpha
alpha : float, default=1.0
    The strength of the L2 penalty; 0 means none.

$glm_parameters
solver : {"lbfgs", "newton-cholesky", "auto"}, default="lbfgs"
    All are ways to one optimum, and mean "auto".
max_iter : int, default=100
    The most steps. A fit that stops short warns.
$their_tol

$rows_and_targets
X : array-like, sparse matrix, tensor or frame of shape (n_samples, n_features)
    The rows. In a pandas, Polars or Arrow frame, text and categories become a feature for each level.
y : array-like of shape (n_samples,) or (n_samples, n_targets), default=None
    The targets.

$least_squares_keywords
offset : float or array-like of shape (n_samples,) or (n_samples, n_targets), default=None
    Added to each row's prediction. The model then expects an offset when it predicts or is scored.
comm : mpi4py communicator or torch process group, default=None
    The ranks that fit together. Each passes its own rows and gets the whole model.
checkpoint : str or path, default=None
    A folder in which to keep the state of one target's fit, as for `GLMRegressor`. `LinearRegression` and `RidgeCV`
    have no state, and refuse it.

$target_attributes
coef_ : ndarray of shape (n_coefficients,) or (n_targets, n_coefficients)
    The coefficients, in float64.
intercept_ : float or ndarray of shape (n_targets,)
    0.0 if `fit_intercept` is False.

$l1_attributes
sparse_coef_ : CSR array of shape (n_targets, n_coefficients)
    The same coefficients.
n_iter_ : int or list of int
    The solver's steps, for each target.
dual_gap_ : float or ndarray of shape (n_targets,)
    How far the objective is above its minimum.

$l1_cv_attributes
alpha_ : float
    The chosen strength.
alphas_ : ndarray of shape (n_alphas,)
    Those that were tried, descending.
mse_path_ : ndarray of shape (n_alphas, n_folds)
    The weighted mean squared error of each fold's held-out rows.
path_ : Path
    Of all the rows. Its `plot` also draws the held-out curve.
coef_ : ndarray of shape (n_coefficients,)
    Of the fit to all the rows.
intercept_ : float
    0 if `fit_intercept` is False.
n_iter_ : int
    The solver's steps at the chosen strength.
dual_gap_ : float
    How far the objective there is above its minimum.

$glm_attributes
coef_ : ndarray of shape (n_coefficients,)
    The coefficients, on the scale of the link.
intercept_ : float
    On the same scale; 0 if `fit_intercept` is False.
n_iter_ : int
    The solver's steps.
"""
