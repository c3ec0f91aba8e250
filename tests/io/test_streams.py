"""`save` and `load` take binary file objects, also those that cannot seek."""

import gzip
import io
import os
import tempfile
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gpuforest
from tests.io.test_saving import DATA, fitted, outputs

pytestmark = pytest.mark.filterwarnings("ignore:Some inputs do not have OOB")


@pytest.fixture(scope="module")
def model():
    return fitted("RandomForestClassifier")


@pytest.fixture(scope="module")
def content(model, tmp_path_factory):
    """The bytes that `save` writes to a path."""
    model.save(path := tmp_path_factory.mktemp("saved") / "model")
    return path.read_bytes()


def assert_loads(file, model):
    np.testing.assert_equal(outputs(gpuforest.load(file)), outputs(model))


class Trickle(io.RawIOBase):
    """A stream that cannot seek, and moves at most seven bytes at a time."""

    def __init__(self, data=b""):
        self.inner = io.BytesIO(data)

    def readable(self):
        return True

    def writable(self):
        return True

    def readinto(self, buffer):
        return self.inner.readinto(memoryview(buffer)[:7])

    def write(self, data):
        return self.inner.write(data[:7])


def test_a_file_object_gets_the_bytes_of_a_path_at_its_position_and_stays_open(model, content):
    file = io.BytesIO()
    file.write(b"abc")
    model.save(file)
    assert file.getvalue() == b"abc" + content
    file.seek(3)
    assert_loads(file, model)
    assert not file.closed


def test_short_reads_and_writes_lose_nothing(model, content):
    model.save(stream := Trickle())
    assert stream.inner.getvalue() == content
    assert_loads(Trickle(content), model)


def test_a_read_or_a_write_method_is_enough(model, content):
    parts = []
    model.save(type("Sink", (), {"write": staticmethod(parts.append)})())
    assert b"".join(parts) == content
    assert_loads(type("Tap", (), {"read": staticmethod(io.BytesIO(content).read)})(), model)


@pytest.mark.parametrize("buffering", [0, -1])
def test_a_model_goes_through_a_pipe(model, buffering):
    def send(descriptor):
        with open(descriptor, "wb", buffering) as file:
            model.save(file)

    outlet, inlet = os.pipe()
    with ThreadPoolExecutor() as pool, open(outlet, "rb", buffering) as file:
        pool.submit(send, inlet)
        assert_loads(file, model)


def test_a_model_goes_into_archives(model, tmp_path):
    with gzip.open(tmp_path / "model.gz", "wb") as file:
        model.save(file)
    with gzip.open(tmp_path / "model.gz") as file:
        assert_loads(file, model)
    with zipfile.ZipFile(tmp_path / "models.zip", "w") as archive:
        with archive.open("model", "w") as file:
            model.save(file)
        with archive.open("model") as file:
            assert_loads(file, model)


def test_an_open_file_that_is_also_path_like_is_written_through(model, content, tmp_path):
    class Opened(io.BufferedWriter):
        def __fspath__(self):
            return self.name

    with Opened(io.FileIO(path := tmp_path / "model", "w")) as file:
        file.write(b"abc")
        model.save(file)
        assert path.read_bytes() == b"abc" + content  # It has been flushed, too.


def test_a_file_of_format_1_loads_from_a_stream():
    path = DATA / "format1_regressor.gpuforest"
    assert_loads(Trickle(path.read_bytes()), gpuforest.load(path))


@pytest.mark.parametrize(
    "open_text",
    [io.StringIO, lambda: tempfile.NamedTemporaryFile("w+"), lambda: tempfile.TemporaryFile("w+")],  # noqa: SIM115
    ids=["in memory", "wrapped", "on disk"],
)
def test_text_mode_is_refused_with_the_mode_to_use(model, open_text):
    with open_text() as file:
        with pytest.raises(TypeError, match=r'text mode.*"wb"'):
            model.save(file)
        with pytest.raises(TypeError, match=r'text mode.*"rb"'):
            gpuforest.load(file)


def test_other_mistakes_are_named(model, content, tmp_path):
    with open(tmp_path / "a", "wb") as file, pytest.raises(OSError, match=r"a' is not readable"):
        gpuforest.load(file)
    with open(tmp_path / "a", "rb") as file, pytest.raises(OSError, match=r"a' is not writable"):
        model.save(file)
    with pytest.raises(TypeError, match="NoneType, but it must be a path or a binary file object"):
        model.save(None)
    with pytest.raises(TypeError, match=r"Pass io\.BytesIO"):
        gpuforest.load(content)
    model.save(file := io.BytesIO())
    with pytest.raises(ValueError, match=r"no bytes left.*seek\(0\)"):
        gpuforest.load(file)
    with pytest.raises(ValueError, match=r"The stream is damaged.*truncated"):
        gpuforest.load(io.BytesIO(content[:-1]))
    with pytest.raises(ValueError, match="The stream is not a gpuforest model file"):
        gpuforest.load(io.BytesIO(b"size,city\n"))


def test_a_stream_that_would_block_is_not_taken_for_finished(model, content):
    stream = Trickle(content)
    stream.read = stream.write = lambda _: None
    for call in model.save, gpuforest.load:
        with pytest.raises(BlockingIOError, match="Give a blocking stream"):
            call(stream)


def test_a_model_that_would_not_load_writes_nothing():
    model, file = fitted("DecisionTreeRegressor"), io.BytesIO()
    model._fitted.forest.trees[0].leaves.mean[0] = np.nan  # As if y was overwritten in the fit.
    with pytest.raises(ValueError, match="not saved"):
        model.save(file)
    assert file.getvalue() == b""
