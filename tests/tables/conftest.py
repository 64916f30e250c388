import pytest

from urbanshift_jax.tables import Audit, Table, loading, read, text


@pytest.fixture
def audit():
    return Audit()


@pytest.fixture
def save(tmp_path):
    """Write text or bytes, exactly, to a file."""

    def write(content, name="table.csv"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture
def load(save, audit):
    """Read a file's content, a path or a DataFrame as the table "t"."""

    def run(source, columns, /, *, key=(), zone=None, blocks=None, **options):
        table = Table.of(save(source) if isinstance(source, str | bytes) else source, **options)
        return read(table, "t", columns, audit, key=key, timezone=zone, blocks=blocks)

    return run


@pytest.fixture(params=["short", "long"])
def length(request, monkeypatch):
    """Run a test twice: the second time, a small file takes the path of a long one."""
    if request.param == "long":
        monkeypatch.setattr(text, "DIRECT_BYTES", 0)
        monkeypatch.setattr(loading, "SAMPLE", 1)
