"""Sharing short steps among threads without leaving compiled code.

A node's search can take a few microseconds, which is less than waking a thread does. So helpers
watch a word in memory, on which the leader posts each step. Any thread claims any task, and the
leader waits only for tasks that have been claimed. A helper that gets no core thus delays nobody,
and a thread that waits offers its core to others.

Each thread begins with its own part of a step's tasks, whose data its cache is likely to have:

    task        0  1  2  3  4  5  6  7
    thread 0    -------->
    thread 1                --------->  and on from task 0, if any is left
"""

import ctypes
import functools
import sys
import threading
from collections.abc import Callable
from typing import NamedTuple

from llvmlite import ir
from llvmlite.ir import IRBuilder

from gpuforest.core.arrays import aligned_zeros
from gpuforest.core.intrinsics import I64, LLVM_I32, Pointer, operation
from gpuforest.core.jit import inlined

MAX_TASKS = 256  # Of one step.
_LINE = 16  # Words between those that different threads write: two cache lines.
# The indices in `Team.words` of the present step, the number of its tasks that are done, and
# whether the team is dismissed. The number of the last step that claimed each task follows.
_POSTED, _DONE, _DISMISSED, _CLAIMS = range(0, 4 * _LINE, _LINE)
_LOOKS = 2000  # How often a waiting thread looks at a word before it offers its core: about 1 us.
_WAIT_SECONDS = 0.05  # On Windows, only a wait that ends can notice Ctrl-C.


class Team(NamedTuple):
    """The threads that grow one booster's trees. Thread 0 leads."""

    words: Pointer[int]
    n_threads: int
    yield_address: int  # Of the system's function that offers the core to another thread.


class Posted(NamedTuple):
    """A step as the leader has announced it."""

    number: int  # Steps are counted from 1.
    step: int  # What is to be done: see steps.py.
    n_tasks: int


def new_team(n_threads: int) -> Team:
    """Return a team of this many threads, to which no step has been posted."""
    return Team(aligned_zeros(_CLAIMS + MAX_TASKS * _LINE), n_threads, _yield_address())


@functools.cache
def _yield_address() -> int:
    """Return the address of the system's function by which a thread offers its core to another."""
    if sys.platform == "win32":
        function = ctypes.windll.kernel32.SwitchToThread
    else:
        function = ctypes.CDLL(None).sched_yield
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def run_team(team: Team, work: Callable[[int], None], has_helpers: bool, is_long: bool) -> None:
    """Call `work(thread)` on each of a team's threads, or on the leader's alone, and wait for all.

    Compiled code cannot notice Ctrl-C. So work that `is_long` is led by a new thread, while this
    one waits, ready to dismiss the team. The leader can do without threads that cannot start.
    """
    threads: list[threading.Thread] = []
    is_over = threading.Event()

    def lead() -> None:
        """Do the leader's work, and then wake the thread that waits for it."""
        try:
            work(0)
        finally:
            is_over.set()

    def start(target: Callable[[], None]) -> bool:
        """Start a thread, and return whether the system has allowed that."""
        thread = threading.Thread(target=target, name="gpuforest-boost", daemon=True)
        try:
            thread.start()
        except RuntimeError:  # At the system's limit, or while Python exits.
            return False
        threads.append(thread)
        return True

    team.words[_DISMISSED] = 0
    try:
        for helper in range(1, team.n_threads if has_helpers else 1):
            start(functools.partial(work, helper))
        if not (is_long and start(lead)):
            lead()
        while not is_over.wait(_WAIT_SECONDS):
            pass
    finally:
        team.words[_DISMISSED] = 1
        for thread in threads:
            thread.join()


@operation
def _read(builder: IRBuilder, words: Pointer[int], index: int) -> int:
    """Return words[index], and see all that its writer wrote before."""
    return builder.load_atomic(builder.gep(words, [index]), "acquire", 8)


@operation
def _write(builder: IRBuilder, words: Pointer[int], index: int, value: int) -> None:
    """Set words[index], after all that this thread has written so far."""
    builder.store_atomic(value, builder.gep(words, [index]), "release", 8)


@operation
def _add(builder: IRBuilder, words: Pointer[int], index: int, value: int) -> None:
    """Add to words[index] atomically, after all that this thread has written so far."""
    builder.atomic_rmw("add", builder.gep(words, [index]), value, "acq_rel")


@operation
def _raise_to(builder: IRBuilder, words: Pointer[int], index: int, value: int) -> int:
    """Raise words[index] to at least `value` atomically, and return what it was."""
    return builder.atomic_rmw("max", builder.gep(words, [index]), value, "acq_rel")


@operation
def _call(builder: IRBuilder, address: int) -> int:
    """Call the C function at this address, which takes nothing, and return its result."""
    function = builder.inttoptr(address, ir.FunctionType(LLVM_I32, []).as_pointer())
    return builder.sext(builder.call(function, []), I64)


@inlined
def is_dismissed(team: Team) -> bool:
    """Return whether the work is over, or has been interrupted."""
    return _read(team.words, _DISMISSED) != 0


@inlined
def dismiss(team: Team) -> None:
    """Let the helpers return."""
    _write(team.words, _DISMISSED, 1)


@inlined
def last_posted(team: Team) -> Posted:
    """Return the latest step. One word holds all of it, so a late helper never reads a mixture."""
    word = _read(team.words, _POSTED)
    return Posted(word >> 16, word >> 10 & 63, word & 1023)


@inlined
def post(team: Team, step: int, n_tasks: int) -> Posted:
    """Announce a step of up to MAX_TASKS tasks, and return it. The last one must be done."""
    number = last_posted(team).number + 1
    _write(team.words, _DONE, 0)
    _write(team.words, _POSTED, number << 16 | step << 10 | n_tasks)
    return Posted(number, step, n_tasks)


@inlined
def claim(team: Team, posted: Posted, task: int) -> bool:
    """Return whether this thread is the one to do a task. It never is, once the step is over."""
    index = _CLAIMS + task * _LINE
    if _read(team.words, index) >= posted.number:
        return False
    return _raise_to(team.words, index, posted.number) < posted.number


@inlined
def report_done(team: Team, n_tasks: int) -> None:
    """Tell the leader that this many more tasks of the present step are done."""
    _add(team.words, _DONE, n_tasks)


@inlined
def wait_until_done(team: Team, posted: Posted) -> None:
    """Return when all tasks of the step are done."""
    n_looks = 0
    while _read(team.words, _DONE) < posted.n_tasks:
        n_looks += 1
        if n_looks % _LOOKS == 0:
            _call(team.yield_address)


@inlined
def wait_for_next(team: Team, number: int) -> Posted:
    """Return the first step that is seen after this number, or one of no tasks on dismissal."""
    while not is_dismissed(team):
        for _ in range(_LOOKS):
            posted = last_posted(team)
            if posted.number > number:
                return posted
        _call(team.yield_address)
    return Posted(number, 0, 0)
