"""The values of a grown tree's leaves: the leader's part. CUDA twin: kernels/boost/leaves.cu."""

from gpuforest.backends.cpu.boost.growth import (
    LEAST_PASSED,
    GrownTree,
    bound_children,
    sign_of,
    to_step,
)
from gpuforest.backends.cpu.boost.rounding import penalty_in, step_unit
from gpuforest.backends.cpu.boost.steps import LABEL, REFIT, SUM_LEAVES, count_tasks, run_step
from gpuforest.backends.cpu.boost.team import MAX_TASKS
from gpuforest.backends.cpu.boost.workspace import LEAF_WORDS, Workspace
from gpuforest.backends.cpu.split.criteria import real
from gpuforest.backends.cpu.split.histogram import clear
from gpuforest.backends.cpu.split.newton import clamped
from gpuforest.backends.cpu.split.statistics import power_of_two
from gpuforest.core.intrinsics import at
from gpuforest.core.jit import inlined, inner


@inlined
def _take_newton_steps(work: Workspace, n_tasks: int) -> None:
    """Give each leaf Newton's step from the wide sums of its rows, within its bounds."""
    leaves, scales, n_leaves = work.leaves, work.state[0].scales, work.state[0].n_leaves
    for thread in range(work.team.n_threads):
        clear(at(leaves.sums, thread * leaves.sums_stride), n_leaves * LEAF_WORDS)
    run_step(work, SUM_LEAVES, n_tasks)
    for thread in range(1, work.team.n_threads):
        for word in range(n_leaves * LEAF_WORDS):
            leaves.sums[word] += leaves.sums[thread * leaves.sums_stride + word]
    l2, searched_unit = penalty_in(work.plan, scales.wide_hessian_scale), to_step(work)
    unit = work.limits.learning_rate * step_unit(
        scales.wide_gradient_scale, scales.wide_hessian_scale
    )
    for leaf in range(n_leaves):
        node, sums = work.nodes[leaves.nodes[leaf]], at(leaves.sums, leaf * LEAF_WORDS)
        curvature = real(sums[1]) + l2
        step = real(sums[0]) / curvature * unit if curvature > 0 else 0.0
        # An infinite bound times a unit of zero is NaN, which bounds nothing either.
        leaves.values[leaf] = clamped(step, node.lower * searched_unit, node.upper * searched_unit)


@inlined
def _obey_constraints(work: Workspace, out: GrownTree) -> None:
    """Clip the values of refitted leaves, so that they obey the monotonic constraints.

    The bound between the two sides of a constrained split is halfway between their mean values.
    """
    n_nodes, records, nodes = work.state[0].n_nodes, out.nodes, work.nodes
    for index in range(n_nodes - 1, -1, -1):  # Children come after their parents.
        own = records[index]
        if own.left:
            left, right = records[own.left], records[own.right]
            own.weight = left.weight + right.weight
            own.value = left.value + (right.value - left.value) * (right.weight / own.weight)
    for index in range(n_nodes):
        own, node = records[index], nodes[index]
        if own.left:
            middle = records[own.left].value * 0.5 + records[own.right].value * 0.5
            middle = clamped(middle, node.lower, node.upper)
            bound_children(node, nodes[own.left], nodes[own.right], sign_of(work, node), middle)
        else:
            own.value = clamped(own.value, node.lower, node.upper)


@inner
def finish_leaves(work: Workspace, out: GrownTree) -> None:
    """Label each row with its leaf, and write the leaves' values, weights and counts of rows."""
    plan, state, leaves, n_leaves = work.plan, work.state[0], work.leaves, 0
    for index in range(state.n_nodes):
        if not out.nodes[index].left:
            leaves.nodes[n_leaves], n_leaves = index, n_leaves + 1
    state.n_leaves, n_tasks = n_leaves, count_tasks(work, plan.n_rows, LEAST_PASSED)
    # Each task bisects the rows of every leaf, so there are no more than are needed.
    run_step(work, LABEL, min(n_tasks, work.team.n_threads))
    if plan.refits:
        run_step(work, REFIT, min(4 * n_tasks, n_leaves, MAX_TASKS) if n_tasks > 1 else 1)
    else:
        _take_newton_steps(work, n_tasks)
    for leaf in range(n_leaves):
        record, weight = out.nodes[leaves.nodes[leaf]], real(leaves.sums[leaf * LEAF_WORDS + 2])
        record.weight = weight * power_of_two(1 - plan.wide_bits) / plan.weight_unit
        record.value, record.n_rows = (
            leaves.values[leaf],
            work.nodes[leaves.nodes[leaf]].total.count,
        )
    if plan.refits:
        _obey_constraints(work, out)
        for leaf in range(n_leaves):
            leaves.values[leaf] = out.nodes[leaves.nodes[leaf]].value
