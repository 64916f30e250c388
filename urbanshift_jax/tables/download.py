"""Fetching YJMob100K (Yabe et al., Scientific Data 11, 397, 2024; CC BY 4.0)."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
lazy from importlib.metadata import version

lazy import pooch

from urbanshift_jax.errors import InputError, require

ZENODO = "https://zenodo.org/records/10836269/files"
YJMOB100K = frozendict(
    {
        "POI_datacategories.csv": "93296e7594070c3198e6f06a16b4942344fe2899fec27c363b0e5e00b8e14f89",
        "cell_POIcat.csv.gz": "8d6a284896a95e49ebafddc06f583a4f61cd66ccb089cf985f3ec589bf348533",
        "yjmob100k-dataset2.csv.gz": "f477b3defb9511f8d326d7673eb1f436e36c7a136e49688557fcfabfcb28bb4e",
    }
)


def download_yjmob100k(
    folder: str | PathLike[str], base_url: str = ZENODO, hashes: Mapping[str, str] = YJMOB100K
) -> list[Path]:
    """Fetch the files that `folder` lacks, and return all their paths.

    A file gets its name only once its SHA-256 matches `hashes`. One that is there already is never replaced.
    """
    # Zenodo refuses the default agent of `requests`.
    downloader = pooch.HTTPDownloader(headers={"User-Agent": f"urbanshift-jax/{version('urbanshift-jax')}"})
    paths = [Path(folder) / name for name in hashes]
    for path, expected in zip(paths, hashes.values(), strict=True):
        url = f"{base_url.rstrip('/')}/{path.name}?download=1"
        require(
            not path.exists() or pooch.file_hash(str(path)) == expected,
            f"{path} is not the published file: its checksum differs. Move it away, or choose another folder.",
        )
        try:
            pooch.retrieve(url, f"sha256:{expected}", path.name, path.parent, downloader=downloader)
        except OSError as error:
            raise InputError(f"Cannot fetch {url} into {folder}: {error}") from None
        except ValueError:
            raise InputError(f"{url} does not have the published checksum, and was not kept. Try again.") from None
    return paths
