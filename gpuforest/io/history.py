"""What a booster stores beside its trees: its loss, its gains, its scores and its tuning."""

from collections.abc import Iterator

import numpy as np

from gpuforest.core.arrays import Signs
from gpuforest.core.losses import Loss, LossKind
from gpuforest.fit.boosting.history import History
from gpuforest.fit.task import Task
from gpuforest.io.packing import Reader, field, pack, require, require_support

_LOSSES = {kind.name.lower(): kind for kind in LossKind}
# The types of the columns of `tuning` that the header lists. Those of floats are packed arrays.
_LISTED = {"b": bool, "i": int, "U": str}


def describe_history(history: History) -> dict[str, object]:
    """Return the header's field "boosting": all of a history but its arrays of floats."""
    kind, quantile, power = history.loss
    fields: dict[str, object] = {"loss": kind.name.lower()}
    fields |= {"quantile": float(quantile), "power": float(power)}
    if history.signs is not None:
        fields["signs"] = history.signs.tolist()
    if history.tuning is not None:
        fields["tuning"] = [
            {"name": name, "type": column.dtype.kind}
            | ({} if column.dtype.kind == "f" else {"values": column.tolist()})
            for name, column in history.tuning.items()
        ]
    return fields


def pack_history(history: History) -> Iterator[bytes]:
    """Yield a history's packed arrays, in the order in which `take_history` reads them."""
    floats = [column for column in (history.tuning or {}).values() if column.dtype.kind == "f"]
    for array in history.gains, history.train_score, history.validation_score, *floats:
        yield pack(np.asarray(array, np.float64))


def count_scores(task: Task) -> int:
    """Return how many raw scores a booster of this task has for each row."""
    require(len(task.outputs) == 1, "a booster has one output")
    return task.n_classes if task.n_classes > 2 else 1


def take_history(fields: dict[str, object], reader: Reader, task: Task, n_features: int) -> History:
    """Return the checked history that the header `fields` and the reader's next arrays hold."""
    loss, gains = _take_loss(fields, task), reader.take(np.float64, "gains", n_features)
    require(not (gains < 0).any(), "a gain is negative")
    scores = [reader.take(np.float64, f"{rows} scores") for rows in ("training", "validation")]
    require(len(scores[1]) in (0, len(scores[0])), "the scores are of different rounds")
    tuning = None
    if "tuning" in fields:
        columns = field(fields, "tuning", list)
        tuning = {field(each, "name", str): _take_column(each, reader) for each in columns}
    signs = _take_signs(fields, n_features) if "signs" in fields else None
    return History(loss, gains, scores[0], scores[1], tuning, signs)


def _take_signs(fields: object, n_features: int) -> Signs:
    """Return each feature's monotonic constraint, from the header `fields`."""
    signs = field(fields, "signs", list)
    are_signs = all(type(sign) is int and abs(sign) <= 1 for sign in signs)
    require(are_signs and len(signs) == n_features, "the monotonic signs are not -1, 0 or 1 each")
    return np.array(signs, np.int8)


def _take_loss(fields: object, task: Task) -> Loss:
    """Return the loss that the header `fields` name. It must suit the task."""
    require_support((name := field(fields, "loss", str)) in _LOSSES, f"the loss {name!r}")
    loss = Loss(_LOSSES[name], field(fields, "quantile", float), field(fields, "power", float))
    of_classes = LossKind.MULTICLASS_LOG_LOSS, LossKind.BINARY_LOG_LOSS
    expected = of_classes[task.n_classes == 2] if task.is_for_classes else None
    require(
        expected is (loss.kind if loss.kind in of_classes else None), "the loss is another task's"
    )
    return loss


def _take_column(fields: object, reader: Reader) -> np.ndarray:
    """Return one column of what tuning tried: from the header `fields`, or the next array."""
    if (kind := field(fields, "type", str)) == "f":
        return reader.take(np.float64, "results of tuning")
    require_support(kind in _LISTED, f"a column of tuning of type {kind!r}")
    values = field(fields, "values", list)
    require(all(type(value) is _LISTED[kind] for value in values), "a column of tuning is mixed")
    if kind == "i":
        require(all(abs(value) < 2**63 for value in values), "a tuned integer is too large")
    if kind == "U":  # Every item takes as much memory as the longest.
        require(all(len(value) <= 256 for value in values), "a tuned value's text is too long")
    return np.array(values, _LISTED[kind])
