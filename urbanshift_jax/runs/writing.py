"""Writing so that a failure leaves the old files or the new, whole, and never removes one that we did not make."""

import os
import shutil
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from urbanshift_jax.errors import UrbanshiftError

SCRATCH = ".urbanshift-scratch-"


@contextmanager
def transaction(folder: Path, obsolete: Collection[str] = ()) -> Iterator[Path]:
    """An empty folder to write in. All in it reaches the disk, and then takes its place in `folder`; or none does.

    The files that it replaces, and the `obsolete` ones, all leave before any new one arrives. So even a process that
    is killed between two renames leaves no new file beside an old one.
    """
    scratch = None
    try:
        folder.mkdir(parents=True, exist_ok=True)
        scratch = Path(tempfile.mkdtemp(prefix=SCRATCH, dir=folder))
        new, old = scratch / "new", scratch / "old"
        new.mkdir()
        old.mkdir()
        yield new
        for path in new.rglob("*"):
            _flush(path)
        arriving = sorted(path.name for path in new.iterdir())
        # A folder's marker is hidden, so it sorts first: it is the last to leave and the first to arrive.
        leaving = sorted((name for name in {*arriving, *obsolete} if (folder / name).exists()), reverse=True)
        moves = [(folder / name, old / name) for name in leaving] + [(new / name, folder / name) for name in arriving]
        try:
            for source, target in moves:
                source.rename(target)
            _flush(folder)
        except BaseException:
            undoing, scratch = scratch, None  # If undoing fails as well, the old files stay in the scratch folder.
            for source, target in reversed(moves):
                if target.exists() and not source.exists():
                    target.rename(source)
            scratch = undoing
            raise
    except OSError as error:
        cause = error.strerror or error
        raise UrbanshiftError(f"Cannot write in {folder}: {cause}. What was saved before is intact.") from error
    finally:
        if scratch:
            shutil.rmtree(scratch, ignore_errors=True)


def clear_scratch(folder: Path) -> None:
    """Remove what killed transactions left in `folder`. The caller must hold its lock."""
    for leftover in folder.glob(f"{SCRATCH}*"):
        shutil.rmtree(leftover)


def _flush(path: Path) -> None:
    if os.name == "posix":  # Windows cannot sync a folder, or a file that is open for reading.
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
