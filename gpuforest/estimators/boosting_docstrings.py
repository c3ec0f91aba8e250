"""Text that the docstrings of the two boosters share, beyond that of all estimators.

$HistGradientBoostingRegressor.loss
loss : {"squared_error", "absolute_error", "quantile", "poisson", "gamma", "tweedie"}
    What the fit minimizes. The first three predict the mean, the median and a quantile. The last
    three predict the mean as exp of the raw score, and need y of at least 0; "gamma" above 0.

$HistGradientBoostingClassifier.loss
loss : {"log_loss"}
    What the fit minimizes. A round has one tree for two classes, and otherwise one for each class.

$quantile
quantile : float or None
    The quantile that `loss="quantile"` predicts, between 0 and 1.

$power
power : float
    The power of `loss="tweedie"`, from 1, which is "poisson", to 2, which is "gamma".

$learning_rate
learning_rate : float
    The factor on each tree's values. A lower one needs more rounds, and usually ends up better.

$max_iter
max_iter : int
    The most rounds of boosting.

$BaseBooster.max_leaf_nodes
max_leaf_nodes : int or None
    The most leaves of a tree. The leaf with the highest gain is split first. None is no limit.

$BaseBooster.min_samples_leaf
min_samples_leaf : int
    The fewest rows in a leaf, whatever they weigh. Rows of weight zero do not count.

$l2_regularization
l2_regularization : float
    Added to each leaf's sum of weighted hessians, which shrinks the values of small leaves.

$BaseBooster.max_features
max_features : float
    The fraction of its allowed features that each node draws, rounded up.

$subsample
subsample : float
    The chance that a round sees each training row.

$BaseBooster.max_bins
max_bins : int
    The most histogram bins of a feature, from 2 to 255. Missing values have one more.

$BaseBooster.categorical_features
categorical_features : array-like, {"from_dtype"} or None
    The columns that get categorical splits, which send any subset of the categories left. Give
    names, indices, a mask, or "from_dtype" for a frame's columns of categories or text. Numbers in
    a listed column must be whole. Beyond `max_bins` categories, the rarest act as one. Other
    columns of categories are split in the order of their codes.

$interaction_cst
interaction_cst : list of groups of features, {"pairwise", "no_interactions"} or None
    The features that may share a path from the root. A group lists indices or names, and the
    features in no group form one more. The two presets allow any two features, and any one.

$BaseBooster.warm_start
warm_start : bool
    Whether `fit` keeps the fitted rounds, and adds more up to `max_iter`.

$early_stopping
early_stopping : bool or {"auto"}
    Whether the fit stops when its score no longer improves, and keeps the rounds up to the best,
    which may be none. "auto" does so with `X_val`, or if over 10,000 rows have weight.

$scoring
scoring : {"loss"}, str, callable or None
    What early stopping watches: the loss, the name of a scikit-learn scorer, a function of
    `(estimator, X, y)` whose higher results are better, or None for `score`. But for `X_val`, a
    function gets its X as `encode` returns it. Rows with weights also pass it `sample_weight`.
    Of the rounds that a scorer finds equally good, the last is kept.

$validation_fraction
validation_fraction : float, int or None
    The fraction or count of rows that early stopping sets aside, from each class alike. None
    watches the training rows. It is not used with `X_val`.

$n_iter_no_change
n_iter_no_change : int
    The fit stops after this many rounds that together gain no more than `tol`.

$tol
tol : float
    The gain that keeps a fit going, as a fraction of the gap between the first score and a perfect
    one, so the scale of y does not matter. A function's perfect score is taken to be 0.

$tune
tune : bool
    Whether to choose the rounds, `learning_rate`, `max_leaf_nodes`, `min_samples_leaf`,
    `max_features`, `subsample`, `l2_regularization` and how to split categories, by the loss on
    folds of the training rows or on `X_val`. The values given for those, and the settings of early
    stopping, are then not used.

$BaseBooster.verbose
verbose : int
    1 shows a progress bar with the loss.

$BaseBooster.random_state
random_state : int, RandomState or None
    Seeds the validation rows, `subsample` and `max_features`. A fit without those does not depend
    on it. An integer gives the same model on every device, and with any number of threads.

$BaseBooster.class_weight
class_weight : dict, {"balanced"} or None
    A factor on the weight of each class's rows, in `X_val` too: by label, or the inverse of the
    class's count of rows.

$booster_attributes
n_features_in_ : int
    The number of columns at fit.
feature_names_in_ : ndarray of shape (n_features_in_,)
    Their labels. It exists only if all were strings.
is_categorical_ : ndarray of shape (n_features_in_,) or None
    The mask of the columns that got categorical splits.
device_ : str
    Where the fit ran, such as "cpu" or "cuda:0". Each prediction chooses afresh.
feature_importances_ : ndarray of shape (n_features_in_,)
    Each feature's fraction of the total gain.
n_iter_ : int
    The number of rounds in the model.
n_trees_per_iteration_ : int
    The number of classes if there are over two, and otherwise 1.
do_early_stopping_ : bool
    Whether the fit watched a score.
train_score_ : ndarray of shape (n_iter_ + 1,)
    The score of the training rows, before the first round and after each. By default it is minus
    the mean loss, which is 0 for a perfect fit. A scorer sees at most 10,000 rows. It is empty
    without early stopping.
validation_score_ : ndarray of shape (n_iter_ + 1,)
    The same for the validation rows. It is also empty if there are none.
tuning_ : dict of ndarray
    The settings of each trial, its rounds and its validation loss. It exists only with `tune`.

$raw_scores
array of shape (n_rows,), or (n_rows, n_classes) for over two classes
    The log-odds of the second class, or for each class, its log probability plus a constant.

$boosted_regressor
>>> from gpuforest import HistGradientBoostingRegressor
>>> X, y = [[0], [1], [2], [7], [8], [9]], [10, 10, 10, 20, 20, 20]
>>> model = HistGradientBoostingRegressor(max_iter=2, learning_rate=0.5, min_samples_leaf=1)
>>> model = model.fit(X, y)

$boosted_classifier
>>> from gpuforest import HistGradientBoostingClassifier
>>> X, y = [[0], [1], [2], [7], [8], [9]], ["low", "low", "low", "top", "top", "top"]
>>> model = HistGradientBoostingClassifier(max_iter=2, min_samples_leaf=1).fit(X, y)
"""

from gpuforest.core.docstrings import SharedText
from gpuforest.estimators import docstrings

documented = SharedText(__doc__ and f"{docstrings.__doc__}\n{__doc__}")
