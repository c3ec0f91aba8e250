"""`python -m gpuforest compile`, with a few tiny jobs in place of its own."""

import os
from functools import partial

import numba
import numpy as np
import pytest

from gpuforest.__main__ import main
from gpuforest.backends.cuda import driver
from gpuforest.backends.cuda.runtime import sources
from gpuforest.backends.sampling.bootstrap import fill_hashes
from gpuforest.core.jit import cache_files
from gpuforest.precompile import command


def hash_three():
    fill_hashes(np.uint64(1), 0, np.empty(3, np.uint64))


def compile_without_a_cache():
    numba.njit(lambda: 1)()


@pytest.fixture
def jobs(tmp_path, monkeypatch):
    """The list of jobs that the command runs, with an empty cache."""
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    listed = []
    monkeypatch.setattr(command, "every_job", lambda: listed)
    return listed


@pytest.fixture
def no_loops(monkeypatch):
    monkeypatch.setattr(command, "_compile_loops", lambda *_: None)


@pytest.mark.slow
def test_the_loops_are_compiled_by_other_processes_and_kept(jobs, tmp_path, capsys):
    jobs += [hash_three] * 3
    assert main(["compile", "--jobs", "2"]) == 0
    assert len(list(tmp_path.rglob("*.nbc"))) == 1
    printed = capsys.readouterr()
    assert "are compiled" in printed.out
    assert "3/3" in printed.err and "Checking the cache" in printed.err

    assert main(["compile", "--jobs", "1"]) == 0
    assert "Checking the cache" not in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize(
    ("job", "remedy"),
    [(compile_without_a_cache, "NUMBA_CACHE_DIR"), (partial(os._exit, 9), "--jobs")],
    ids=["a loop that is not kept", "a process that is ended"],
)
def test_the_command_fails_with_a_remedy(jobs, job, remedy):
    jobs.append(job)
    with pytest.raises(SystemExit, match=remedy):
        main(["compile"])


def test_nothing_is_compiled_if_no_folder_can_be_written(jobs, monkeypatch):
    monkeypatch.setattr(cache_files, "is_writable", lambda _: False)
    with pytest.raises(SystemExit, match="NUMBA_CACHE_DIR"):
        main(["compile"])


@pytest.mark.parametrize("n_jobs", ["1", "2"])
def test_every_variant_of_every_kernel_is_compiled(emulator, no_loops, monkeypatch, n_jobs, capsys):
    calls = []
    monkeypatch.setattr(driver, "compile_source", lambda *call: calls.append(call))
    assert main(["compile", "--device", "cuda:1", "--jobs", n_jobs]) == 0
    files = [file for file in sources.files() if file.endswith(".cu")]
    assert len(set(calls)) == sum(len(sources.variants(file)) for file in files) > 50
    assert {index for index, _ in calls} == {1}
    assert "kernels for cuda:1" in capsys.readouterr().out


def test_a_kernel_that_does_not_compile_fails_the_command(emulator, no_loops, monkeypatch):
    monkeypatch.setattr(driver, "compile_source", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        main(["compile"])


def test_a_gpu_that_is_named_must_be_usable(no_loops):
    with pytest.raises(SystemExit, match="but no kernels"):
        main(["compile", "--device", "cuda:999"])


@pytest.mark.parametrize("text", ["0", "-1", "two"])
def test_a_bad_number_of_jobs_is_refused(text, capsys):
    with pytest.raises(SystemExit):
        main(["compile", "--jobs", text])
    assert "at least 1" in capsys.readouterr().err
