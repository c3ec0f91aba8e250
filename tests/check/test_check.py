"""`python -m gpuforest check` runs every kernel, and fails when a result is wrong."""

import dataclasses
import itertools
import re

import numba
import numpy as np
import pytest

import gpuforest
from gpuforest import SplitFinder
from gpuforest.__main__ import main
from gpuforest.backends.cpu.backend import CpuPredictor
from gpuforest.backends.cuda import driver
from gpuforest.backends.cuda.runtime import gpu, sources
from gpuforest.backends.cuda.runtime.signature import kernel_names
from gpuforest.check import report
from gpuforest.check.references import REFERENCES
from gpuforest.check.stages import STAGES

USUAL_STAGES = [name for name in STAGES if not re.search("std|entropy|poisson|monotonic", name)]
NO_GPU = driver.Unusable(False, "No driver was found.")
TOO_OLD = driver.Unusable(True, "The card is too old. Use a newer one.")


@pytest.fixture
def run(capsys, monkeypatch):
    """The exit status, the output, and the verdict on each row. `only` names the rows to run."""

    def run(*arguments, only=None):
        if only:
            for name, table in ("STAGES", STAGES), ("REFERENCES", REFERENCES):
                monkeypatch.setattr(report, name, {key: table[key] for key in only if key in table})
        status, out = main(["check", *arguments]), capsys.readouterr().out
        return status, out, dict(re.findall(r"^  (\S.*?) +(equal|DIFFERENT|FAILED)", out, re.M))

    return run


@pytest.fixture
def no_gpu(monkeypatch):
    monkeypatch.setattr(driver, "unusable_reason", lambda index=0: NO_GPU)
    monkeypatch.setattr(driver, "describe", lambda: ["NVIDIA driver: none"])


@pytest.mark.parametrize("is_whole", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_every_kernel_runs_and_agrees_with_the_cpu(cuda, run, monkeypatch, is_whole):
    """The whole check also launches every variant of each."""
    launched, launch = set(), driver.launch
    stages = list(STAGES) if is_whole else USUAL_STAGES

    def record(index, source, name, *rest):
        launched.add((source, name))
        launch(index, source, name, *rest)

    monkeypatch.setattr(driver, "launch", record)
    status, out, verdicts = run(only=[*REFERENCES, *stages])
    assert status == 0, out
    assert verdicts == dict.fromkeys([*REFERENCES, *stages], "equal")
    assert len(re.findall(r"equal +[\d,.]+ ms +[\d,.]+ ms$", out, re.M)) == len(stages)
    assert "cuda:0 and the CPU agree" in out
    assert set(driver.describe()) <= set(out.splitlines())
    for package in gpuforest, np, numba:
        assert f"{package.__name__} {package.__version__}" in out

    missed = [
        (name, variant)
        for file, text in sources.files().items()
        for name, variant in itertools.product(kernel_names(text), sources.variants(file))
        if (gpu.prepare(name, frozenset(variant.items()))[0], name) not in launched
    ]
    assert not (missed if is_whole else {name for name, _ in missed} - {n for _, n in launched})


def test_a_wrong_kernel_is_reported_at_its_own_stage(emulator, run):
    with emulator.mutate("split/criteria.cuh", "gap * gap /", "gap * gap * left.weight /"):
        status, out, verdicts = run(only=["grow: squared error", "predict"])
    assert status == 1
    assert verdicts == {"grow: squared error": "DIFFERENT", "predict": "equal"}
    assert "internal_nodes of tree 0" in out
    assert "1 of 2 checks failed" in out


@pytest.mark.parametrize("faulty_call", [1, 2])
def test_one_wrong_bit_in_one_run_is_a_difference(emulator, run, monkeypatch, faulty_call):
    calls = itertools.count(1)

    def stage(inputs, place):
        is_faulty = place.device != "cpu" and next(calls) == faulty_call
        return {"ones": np.ones(2), "zeros": np.array([0.0, -0.0 if is_faulty else 0.0])}

    monkeypatch.setitem(STAGES, "flaky", stage)
    status, out, verdicts = run(only=["flaky"])
    assert (status, verdicts) == (1, {"flaky": "DIFFERENT"})
    assert "    in zeros\n" in out


def test_a_stage_that_raises_is_reported_and_the_rest_still_run(emulator, run, monkeypatch):
    def launch(index, source, name, *rest):
        if name == "fill_bins":
            raise RuntimeError("an illegal memory access")
        emulator.launch(index, source, name, *rest)

    with monkeypatch.context() as patch:
        patch.setattr(driver, "launch", launch)
        status, out, verdicts = run(only=["quantize", "predict"])
    assert (status, verdicts) == (1, {"quantize": "FAILED", "predict": "equal"})
    assert "RuntimeError: an illegal memory access" in out


def test_the_named_gpu_is_the_one_that_runs(emulator, run, monkeypatch):
    used = set()
    with monkeypatch.context() as patch:
        patch.setattr(driver, "launch", lambda i, *rest: (used.add(i), emulator.launch(i, *rest)))
        status, out, _ = run("--device", "cuda:1", only=["quantize", "arrays on the device"])
    assert (status, used) == (0, {1})
    assert "cuda:1 and the CPU agree" in out


def test_without_a_gpu_it_gives_the_cause_and_checks_the_cpu(no_gpu, run):
    status, out, verdicts = run(only=[*REFERENCES, *USUAL_STAGES])
    assert status == 0, out
    assert NO_GPU.message in out
    assert verdicts == dict.fromkeys([*REFERENCES, *USUAL_STAGES], "equal")
    assert "No GPU was checked" in out.splitlines()[-1]


def test_a_named_gpu_that_cannot_be_used_is_a_failure(no_gpu, run):
    status, out, verdicts = run("--device", "cuda")
    assert (status, verdicts) == (1, {})
    assert NO_GPU.message in out


def test_a_gpu_that_is_there_but_cannot_be_used_is_a_failure(no_gpu, run, monkeypatch):
    monkeypatch.setattr(driver, "unusable_reason", lambda index=0: TOO_OLD)
    status, out, verdicts = run()
    assert (status, verdicts) == (1, {})
    assert TOO_OLD.message in out


def test_a_wrong_score_on_the_cpu_is_noticed(no_gpu, run, monkeypatch):
    best_split = SplitFinder.best_split

    def inflated(*arguments, **options):
        split = best_split(*arguments, **options)
        return dataclasses.replace(split, score=split.score * 1.000001)

    monkeypatch.setattr(SplitFinder, "best_split", inflated)
    names = ["the worked example", "a plain NumPy sweep"]
    status, _, verdicts = run(only=names)
    assert (status, verdicts) == (1, dict.fromkeys(names, "DIFFERENT"))


def test_a_result_that_depends_on_the_threads_is_noticed(no_gpu, run, monkeypatch):
    predict = CpuPredictor.predict
    monkeypatch.setattr(
        CpuPredictor, "predict", lambda self, *a: predict(self, *a) + self.n_threads
    )
    names = ["full trees fit every row", "predict"]
    status, _, verdicts = run(only=names)
    assert (status, verdicts) == (1, dict.fromkeys(names, "DIFFERENT"))


@pytest.mark.parametrize("arguments", [[], ["chek"], ["check", "--device", "gpu"]])
def test_a_bad_command_line_prints_the_usage(arguments, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(arguments)
    assert "usage: python -m gpuforest" in capsys.readouterr().err
