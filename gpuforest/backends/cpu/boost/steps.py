"""The steps of a tree, and how the leader and the helpers carry out their tasks."""

from gpuforest.backends.cpu.boost.moves import put_back_task, stage_task
from gpuforest.backends.cpu.boost.passes import label_task, round_task, sum_leaves_task, update_task
from gpuforest.backends.cpu.boost.quantiles import refit_task
from gpuforest.backends.cpu.boost.rounding import has_two_words
from gpuforest.backends.cpu.boost.search import search_task, sum_task
from gpuforest.backends.cpu.boost.team import (
    MAX_TASKS,
    Posted,
    claim,
    is_dismissed,
    post,
    report_done,
    wait_for_next,
    wait_until_done,
)
from gpuforest.backends.cpu.boost.workspace import Workspace
from gpuforest.backends.cpu.split.statistics import PACKED, WIDE
from gpuforest.core.jit import inlined, inner, stage

ROUND, STAGE, PUT_BACK, SUM, SEARCH, LABEL, SUM_LEAVES, REFIT, UPDATE = range(9)
_TASKS_EACH = 4  # Tasks for each thread, so that a quick one can take over some of a slow one's.
_MOST_ITEMS = 2**20  # Of a task, if MAX_TASKS allow: an interrupt is noticed between tasks.


@inlined
def count_tasks(work: Workspace, n_items: int, least: int) -> int:
    """Return into how many tasks to divide some items, such as rows. Each gets at least `least`."""
    n_threads, most = work.team.n_threads, max(n_items // least, 1)
    each = max(_TASKS_EACH if n_threads > 1 else 1, n_items // (_MOST_ITEMS * n_threads))
    n_tasks = min(each * n_threads, most - most % n_threads if most > n_threads else most)
    return min(n_tasks, MAX_TASKS)


@stage
def _do_task(work: Workspace, step: int, task: int, n_tasks: int, thread: int) -> None:
    """Carry out one task of a step, unless the work has been interrupted."""
    if is_dismissed(work.team):
        return
    is_packed = has_two_words(work.plan, work.state[0].scales)
    if step == ROUND:
        round_task(work, task, n_tasks, thread)
    elif step == STAGE:
        stage_task(work, task, n_tasks)
    elif step == PUT_BACK:
        put_back_task(work, task, n_tasks)
    elif step == SUM and is_packed:
        sum_task(PACKED, work, task, n_tasks, thread)
    elif step == SUM:
        sum_task(WIDE, work, task, n_tasks, thread)
    elif step == SEARCH and is_packed:
        search_task(PACKED, work, task, n_tasks, thread)
    elif step == SEARCH:
        search_task(WIDE, work, task, n_tasks, thread)
    elif step == LABEL:
        label_task(work, task, n_tasks)
    elif step == SUM_LEAVES:
        sum_leaves_task(work, task, n_tasks, thread)
    elif step == REFIT:
        refit_task(work, task, n_tasks, thread)
    else:
        update_task(work, task, n_tasks, thread)


@inlined
def _take_tasks(work: Workspace, posted: Posted, thread: int) -> None:
    """Carry out all tasks of a step that this thread can claim, beginning with its own part."""
    first, n_done = thread * posted.n_tasks // work.team.n_threads, 0
    for offset in range(posted.n_tasks):
        task = (first + offset) % posted.n_tasks
        if claim(work.team, posted, task):
            _do_task(work, posted.step, task, posted.n_tasks, thread)
            n_done += 1
    if n_done:
        report_done(work.team, n_done)


@inner
def run_step(work: Workspace, step: int, n_tasks: int) -> None:
    """As the leader, have a step carried out in this many tasks, and return when they are done."""
    if n_tasks == 1:
        _do_task(work, step, 0, 1, 0)
    else:
        posted = post(work.team, step, n_tasks)
        _take_tasks(work, posted, 0)
        wait_until_done(work.team, posted)


@inlined
def help_out(work: Workspace, thread: int) -> None:
    """As a helper, carry out tasks until the team is dismissed."""
    posted = wait_for_next(work.team, 0)
    while posted.n_tasks:
        _take_tasks(work, posted, thread)
        posted = wait_for_next(work.team, posted.number)
