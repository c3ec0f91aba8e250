"""Every kernel variant compiles as CuPy would compile it, and fits the hardware. Needs no GPU."""

import re

import pytest

from gpuforest.backends.cuda import driver
from gpuforest.backends.cuda.runtime import layout, sources
from gpuforest.core.criteria import GINI, SQUARED_ERROR

nvrtc = pytest.importorskip("cuda.bindings.nvrtc", reason="It comes with the nvrtc extra")
pytest.importorskip("nvidia", reason="It comes with the nvrtc extra")

ADDED_BY_CUPY = ("-ftz=true", "--device-as-default-execution-space")
# Half of a T4's multiprocessor, the smallest there is: it should hold two blocks.
MAX_SHARED_BYTES = 32 * 1024
MAX_REGISTERS_PER_BLOCK = 32 * 1024


def case(file, defines, architecture):
    """In a quick run, those of default settings meet one architecture, and a file's first three."""
    is_usual = defines.get("CRITERION", GINI.code) in (SQUARED_ERROR.code, GINI.code)
    quick = (90,) if is_usual and not defines.get("IS_DOUBLE") else ()
    if defines == sources.variants(file)[0]:
        quick = (75, 90, 120)
    name = "-".join([file, *(f"{k}={v}" for k, v in defines.items()), str(architecture)])
    marks = () if architecture in quick else pytest.mark.slow
    return pytest.param(file, defines, architecture, id=name, marks=marks)


VARIANTS = [
    case(file, defines, architecture)
    for file in sources.files()
    if file.endswith(".cu")
    for defines in sources.variants(file)
    for architecture in (75, 80, 90, 100, 120)
]


def checked(result):
    status, *values = result
    assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS
    return values[0] if values else None


def faults(source, architecture):
    """What is wrong with a source, by the compiler's log."""
    options = [*driver.COMPILE_OPTIONS, *ADDED_BY_CUPY, f"-arch=sm_{architecture}"]
    # A hit in NVRTC's own cache would leave the log without ptxas's figures.
    options += ["--ptxas-options=-v", "--no-cache"]
    program = checked(nvrtc.nvrtcCreateProgram(source.encode(), b"kernels.cu", 0, [], []))
    (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [o.encode() for o in options])
    raw = bytes(checked(nvrtc.nvrtcGetProgramLogSize(program)))
    checked(nvrtc.nvrtcGetProgramLog(program, raw))
    checked(nvrtc.nvrtcDestroyProgram(program))
    log = raw.decode().rstrip("\0")
    if status != nvrtc.nvrtcResult.NVRTC_SUCCESS or "warning" in log:
        return [log]

    kernels = re.findall(r"entry function '(\w+)'.*?Used (\d+) registers([^\n]*)", log, re.DOTALL)
    assert kernels, log
    found = [
        f"{name} spills {n_bytes} bytes"
        for name, n_bytes in re.findall(r"properties for (\S+)\n.*?(\d+) bytes spill stores", log)
        if int(n_bytes)
    ]
    for name, registers, rest in kernels:
        if int(registers) * layout.DEFINES["BLOCK"] > MAX_REGISTERS_PER_BLOCK:
            found.append(f"{name} uses {registers} registers")
        shared = re.search(r"(\d+) bytes smem", rest)
        if shared and int(shared[1]) > MAX_SHARED_BYTES:
            found.append(f"{name} uses {shared[1]} bytes of shared memory")
    return found


@pytest.mark.parametrize(("file", "defines", "architecture"), VARIANTS)
def test_a_variant_compiles_cleanly_and_fits(file, defines, architecture):
    found = faults(sources.assemble(file, defines), architecture)
    assert not found, "\n".join(found)


def test_the_float32_cast_of_users_arrays_compiles():
    body = f"float narrow = *in; double wide; {driver.WIDEN_FLOAT32} *out = wide;"
    assert not faults(f'extern "C" __global__ void k(float* in, double* out) {{ {body} }}', 75)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("int unused;", "warning"),
        ("__shared__ int s[8200]; s[*p] = 1; __syncthreads(); *p = s[p[1]];", "shared"),
        (
            'int v[80]; _Pragma("unroll") for (int i = 0; i < 80; ++i) v[i] = p[i];'
            '_Pragma("unroll") for (int i = 0; i < 80; ++i) p[i] = v[i];',
            "spills",
        ),
    ],
)
def test_warnings_excess_shared_memory_and_spills_are_found(body, expected):
    source = f'extern "C" __global__ void __launch_bounds__(1024) k(volatile int* p) {{ {body} }}'
    assert expected in "\n".join(faults(source, 75))


def test_cupy_adds_just_the_options_used_here(monkeypatch):
    cupy = pytest.importorskip("cupy")
    compiler = cupy.cuda.compiler

    class Seen(Exception):
        pass

    def spy(program, options, log_stream=None):
        raise Seen(options)

    monkeypatch.setenv("CUPY_CACHE_IN_MEMORY", "1")
    monkeypatch.setattr(compiler, "_get_arch_for_options_for_nvrtc", lambda _: ("-arch", "cubin"))
    monkeypatch.setattr(compiler, "_empty_file_preprocess_cache", {})
    monkeypatch.setattr(compiler, "_preprocess", lambda *_: "")
    monkeypatch.setattr(compiler._NVRTCProgram, "compile", spy)
    with pytest.raises(Seen) as seen:
        compiler._compile_module_with_cache("", driver.COMPILE_OPTIONS, arch="80")
    assert set(seen.value.args[0]) == {*driver.COMPILE_OPTIONS, *ADDED_BY_CUPY, "-arch"}
