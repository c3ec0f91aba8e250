"""Text that the docstrings of estimators share: see core/docstrings.py.

$n_estimators
n_estimators : int
    The number of trees.

$Regressor.criterion
criterion : {"squared_error", "std", "poisson", "absolute_error"}
    What a split minimizes: the sum of each side's weight times its variance, its standard
    deviation, half its mean Poisson deviance, or its mean absolute error. "poisson" needs y of at
    least 0. Under "absolute_error", nodes predict medians.

$Classifier.criterion
criterion : {"gini", "entropy", "log_loss"}
    What a split minimizes: the sum of each side's weight times its Gini impurity, or times its
    entropy. "log_loss" is "entropy".

$splitter
splitter : {"best", "random"}
    Which splits of a drawn feature are tried: all, or one whose threshold is uniform between the
    node's lowest and highest value, with missing values on a random side. The best is taken.

$max_depth
max_depth : int or None
    The most splits from the root to a leaf. None is no limit.

$BaseDecisionTree.min_samples_split
min_samples_split : int or float
    The fewest distinct rows in a node that splits. A float is a fraction of the table's rows.

$BaseForest.min_samples_split
min_samples_split : int, float or {"oob"}
    The fewest distinct rows in a node that splits. A float is a fraction of the table's rows.
    "oob" chooses it by out-of-bag error, and needs `bootstrap`.

$min_samples_leaf
min_samples_leaf : int or float
    The fewest distinct rows in a leaf. A float is a fraction of the table's rows.

$min_weight_fraction_leaf
min_weight_fraction_leaf : float
    The least fraction of a tree's weight in a leaf, from 0 to 0.5.

$BaseForest.max_features
max_features : int, float, {"sqrt", "log2", "oob"} or None
    The features drawn at each node: a count, a fraction, that function of their number, or None
    for all. Drawing goes on until one can split. "oob" chooses it by out-of-bag error, and needs
    `bootstrap`.

$BaseDecisionTree.max_features
max_features : int, float, {"sqrt", "log2"} or None
    The features drawn at each node: a count, a fraction, that function of their number, or None
    for all. Drawing goes on until one can split.

$max_leaf_nodes
max_leaf_nodes : int or None
    Keep this many leaves, taking the best split first. None is no limit.

$min_impurity_decrease
min_impurity_decrease : float
    The least decrease in impurity, times the node's fraction of the weight, that a split must give.

$bootstrap
bootstrap : bool
    Whether each tree draws its rows with replacement. Weights are then draw probabilities.

$oob_score
oob_score : bool or callable
    Score each row with the trees that did not draw it: by R² or accuracy, or by a function of
    `(y_true, y_pred)`, to which a classifier passes positions in `classes_`. Needs `bootstrap`.
    If weights put some rows in nearly every tree, side trees are grown to score the rows, and the
    fit takes about three times as long. The model is the same either way.

$n_jobs
n_jobs : int or None
    CPU threads. None and -1 are every core that the process may use, and -2 is one fewer.
    None also keeps to `OMP_NUM_THREADS` and `NUMBA_NUM_THREADS`.

$random_state
random_state : int, RandomState or None
    Seeds the draws of rows, features and splits. None takes a seed from NumPy's global generator.
    An integer gives the same model on every device, and with any number of threads.

$verbose
verbose : int
    1 shows a progress bar.

$warm_start
warm_start : bool
    Whether `fit` keeps the fitted trees, and adds more up to `n_estimators`.

$BaseDecisionTree.class_weight
class_weight : dict, list of dicts, {"balanced"} or None
    A factor on the weight of each class's rows: by label, or the inverse of the class's size.
    Several outputs take a dict each, and their factors multiply.

$BaseForest.class_weight
class_weight : dict, list of dicts, {"balanced", "balanced_subsample"} or None
    A factor on the weight of each class's rows: by label, or the inverse of the class's weight in
    the table, or in each tree's own sample. Several outputs take a dict each, and their factors
    multiply.

$ccp_alpha
ccp_alpha : float
    The price of a leaf in cost-complexity pruning. 0 prunes nothing.

$max_samples
max_samples : int, float or None
    The draws of each tree: a count, a fraction of the rows whatever their weights, or None for as
    many as there are rows. Needs `bootstrap`.

$monotonic_cst
monotonic_cst : array-like of shape (n_features,), dict or None
    For each feature, or by column name: 1 if the prediction may only rise with it, -1 if it may
    only fall, and 0 for no constraint. A classifier must have two classes, and the constraint is
    on the probability of the second. A missing value is neither above nor below any other.

$categorical_features
categorical_features : array-like, {"from_dtype"} or None
    The columns that get categorical splits, which send any subset of the categories left. Give
    names, indices, a mask, or "from_dtype" for all columns of categories or text. Beyond
    `max_bins` categories, the rarest act as one. Text in a listed column is categories, whatever it
    looks like, and numbers must be whole. A category that a node has not seen goes with missing
    values. Unless splits are random, y must be one number or two classes, and the criterion cannot
    be "absolute_error". Other columns of categories are split in the order of their codes.

$keep_targets
keep_targets : bool
    Keep the training targets in the leaves, which `predict_quantiles` needs. The model and its
    files then hold every target.

$max_bins
max_bins : int
    The most histogram bins of a feature, from 2 to 255. Nodes of up to 255 distinct rows are
    searched exactly. Random splits use bins only for `categorical_features`.

$device
device : {"auto", "cpu", "cuda", "cuda:N"}
    Where to fit and predict. "auto" takes a GPU if X is on it, or if the job should be twice as
    fast there. The result is the same on each.

$attributes
n_features_in_ : int
    The number of columns at fit.
feature_names_in_ : ndarray of shape (n_features_in_,)
    Their labels. It exists only if all were strings.
n_outputs_ : int
    The number of columns of y.
max_features_ : int
    The number of features drawn at each node.
is_categorical_ : ndarray of shape (n_features_in_,) or None
    The mask of `categorical_features`.
device_ : str
    Where the fit ran, such as "cpu" or "cuda:0". Each prediction chooses afresh.
feature_importances_ : ndarray of shape (n_features_in_,)
    Each feature's fraction of the decrease in impurity.

$class_attributes
classes_ : ndarray of shape (n_classes_,)
    The labels, in the order of the columns of `predict_proba`. Assign to it to rename them.
    With several outputs, this and the next are lists.
n_classes_ : int
    The number of classes.

$tree_attributes
tree_ : TreeStructure
    The nodes, as read-only arrays under scikit-learn's names.

$forest_attributes
estimators_ : tuple of trees
    Each tree as an estimator. The forest itself can also be indexed and iterated.
estimator_ : tree
    An unfitted tree with the forest's settings.
estimators_samples_ : list of ndarray
    The rows that each tree drew, with repeats.
min_samples_split_ : int
    The value that the trees have. This and the next exist only if a parameter is "oob".
tuning_ : dict of ndarray
    "max_features", "min_samples_split" and "error" of each pair that was tried: the estimate of
    the forest's mean squared error or Brier score. Under "poisson" it is half the mean deviance,
    and under "absolute_error" the mean absolute error.
oob_score_ : float
    The score of the out-of-bag predictions. It exists only with `oob_score`.

$oob_prediction
oob_prediction_ : ndarray of shape (n_rows,)
    Each training row's mean over the trees that did not draw it, or NaN if all did. It exists
    only with `oob_score`.

$oob_decision_function
oob_decision_function_ : ndarray of shape (n_rows, n_classes_)
    Each training row's class probabilities by the trees that did not draw it, or NaN if all did.
    It exists only with `oob_score`.

$training_X
X : table of shape (n_rows, n_features)
    An array on the host or a GPU, a data frame, a sparse matrix, a dict of columns or a list of
    rows. It may hold numbers, text, categories, dates and missing values.

$X
X : table of shape (n_rows, n_features)
    Rows with the columns of the fit, in any form that `fit` takes, or what `encode` returned.
    Labelled columns are matched by label. An unseen category counts as missing.

$y
y : array-like of shape (n_rows,) or (n_rows, n_outputs)
    Each row's targets: numbers for a regressor, or labels for a classifier.

$sample_weight
sample_weight : array-like of shape (n_rows,) or None, default=None
    Each row's weight, at least 0. None weighs all alike.

$on_device
For X on a GPU, the result is there too, unless `device` is "cpu".

$model
model : tree, forest or booster
    A fitted gpuforest estimator.

$figure
matplotlib.figure.Figure
    A new pyplot figure, to show, edit or save.

$regressor
>>> from gpuforest import RandomForestRegressor
>>> X, y = [[0], [1], [2], [7], [8], [9]], [10, 10, 10, 20, 20, 20]
>>> model = RandomForestRegressor(3, random_state=0).fit(X, y)

$classifier
>>> from gpuforest import RandomForestClassifier
>>> X, y = [[0], [1], [2], [7], [8], [9]], ["low", "low", "low", "top", "top", "top"]
>>> model = RandomForestClassifier(3, random_state=0).fit(X, y)

$tree
>>> from gpuforest import DecisionTreeRegressor
>>> X, y = [[0], [1], [2], [7], [8], [9]], [10, 10, 10, 20, 20, 20]
>>> model = DecisionTreeRegressor().fit(X, y)
"""

from gpuforest.core.docstrings import SharedText

documented = SharedText(__doc__)
