"""The structs that kernels take by value. The launcher checks each against its declaration."""

from typing import NamedTuple

from gpuforest.backends.cuda.buffer import Buffer


class Values(NamedTuple):
    data: Buffer | None
    offset: int
    row_stride: int
    feature_stride: int
    n_rows: int
    n_features: int
    is_double: int

    @property
    def shape(self) -> tuple[int, int]:
        return self.n_rows, self.n_features


class Columns(NamedTuple):
    values: Values
    bins: Buffer
    bin_stride: int
    low: Buffer | None
    high: Buffer | None


class Weights(NamedTuple):
    by_row: Buffer | None
    by_class: Buffer | None = None
    n_classes: int = 0


class Source(NamedTuple):
    columns: Columns
    weights: Weights
    entries: Buffer


class Rules(NamedTuple):
    max_features: int
    max_depth: int
    min_samples_split: int
    min_samples_leaf: int
    min_weight_leaf: float
    orders: Buffer
    places: Buffer | None
    n_orders: int = 1
    by_class: int = 0
    rescale: int = 0
    sum_scale: float = 1.0


class Level(NamedTuple):
    nodes: Buffer
    tile_nodes: Buffer
    slab_nodes: Buffer


class Sorted(NamedTuple):
    entries: Buffer
    weights: Weights
    level: Level
    keys: Buffer
    order: Buffer
    sums: Buffer


class Queue(NamedTuple):
    level: Level
    small: Buffer
    counts: Buffer


class Marks(NamedTuple):
    is_leaf: Buffer
    buffer: Buffer
    branches: Buffer
    left_turns: Buffer


class Leaves(NamedTuple):
    even: Buffer
    odd: Buffer
    buffer: Buffer
    starts: Buffer
    n_leaves: int
    tree_starts: Buffer
    n_trees: int


class LeafArrays(NamedTuple):
    n_rows: Buffer
    weight: Buffer
    value: Buffer
    variance: Buffer
    first: Buffer | None
    label: Buffer


class Rota(NamedTuple):
    turns: Buffer | None = None
    stand_ins: Buffer | None = None
    cumulative: Buffer | None = None
    turn_starts: Buffer | None = None
    n_stand_ins: int = 0


class Draws(NamedTuple):
    n_rows: int
    n_draws: int
    cumulative: Buffer | None
    rota: Rota
    seeds: Buffer | None = None
    n_trees: int = 0

    def of_trees(self, seeds: Buffer) -> "Draws":
        return self._replace(seeds=seeds, n_trees=len(seeds))


class Strays(NamedTuple):
    watch: Buffer
    n_found: Buffer
    room: int
    places: Buffer
    values: Buffer


class Trees(NamedTuple):
    starts: Buffer
    n_trees: int
    branches: Buffer
    value: Buffer
    first: Buffer | None
    label: Buffer
    n_outputs: int

    @property
    def nbytes(self) -> int:
        return sum(field.nbytes for field in self if isinstance(field, Buffer))
