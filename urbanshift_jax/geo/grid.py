"""Grids over a city. Row 0 is the southernmost, and column 0 the westernmost."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
lazy import shapely

from urbanshift_jax import limits
from urbanshift_jax.errors import require
from urbanshift_jax.geo import geohash
from urbanshift_jax.geo.metres import distance, middle, near, project, project_sql, unproject, wrap


@dataclass(frozen=True)
class _Cells(ABC):
    rows: int
    columns: int

    def __post_init__(self) -> None:
        limits.check("grid side", max(self.shape), "The grid")
        limits.check("grid cells", self.rows * self.columns, "The grid")

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows, self.columns

    @abstractmethod
    def _index(self, lat: ArrayLike, lon: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """Each point's row and column, as if the grid had no edge."""

    @abstractmethod
    def _point(self, row: np.ndarray, column: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The latitude and longitude at a fractional row and column, counted from the south-west corner."""

    def cell(self, lat: ArrayLike, lon: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """Each point's row and column; both are -1 outside the grid."""
        row, column = self._index(lat, lon)
        inside = (row >= 0) & (row < self.rows) & (column >= 0) & (column < self.columns)
        return np.where(inside, row, -1).astype(np.int64), np.where(inside, column, -1).astype(np.int64)

    def centres(self, row: ArrayLike, column: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """The latitude and longitude of each cell's centre."""
        return self._point(np.asarray(row) + 0.5, np.asarray(column) + 0.5)

    def polygons(self, row: ArrayLike, column: ArrayLike) -> np.ndarray:
        """Each cell as a Shapely polygon in longitude and latitude, anticlockwise."""
        row, column = np.broadcast_arrays(row, column)
        lat, lon = self._point(np.add.outer(row, [0, 0, 1, 1]), np.add.outer(column, [0, 1, 1, 0]))
        # A cell on the date line runs past 180 degrees, and not back round the world.
        lon = lon + 360 * np.round((lon[..., :1] - lon) / 360)
        return shapely.polygons(np.stack([lon, lat], axis=-1))


def _outlying(metres: np.ndarray, weights: np.ndarray, gap: float = 2000.0) -> np.ndarray:
    """The points at either end of an axis that lie beyond a `gap`, and weigh one row or a thousandth of all."""
    order = np.argsort(metres)
    metres = np.clip(metres, -2e7, 2e7)
    group = np.empty(len(metres), int)
    group[order] = np.cumsum(np.diff(metres[order], prepend=metres.min()) > gap)
    weight = np.bincount(group, weights)
    light = max(1.0, weight.sum() / 1000) if weight.sum() >= 20 else -1.0
    return ((np.cumsum(weight) <= light) | (np.cumsum(weight[::-1])[::-1] <= light))[group]


@dataclass(frozen=True)
class Grid(_Cells):
    """Square cells of `cell_m` true metres, on the plane that touches the Earth at the grid's centre, `lat`, `lon`.

    >>> grid = Grid.fit([-37.80, -37.82], [144.95, 144.97], cell_m=500)
    >>> grid.shape, [int(index) for index in grid.cell(-37.80, 144.95)]
    ((5, 4), [4, 0])
    """

    lat: float
    lon: float
    cell_m: float

    @classmethod
    def fit(cls, lat: ArrayLike, lon: ArrayLike, cell_m: float, weights: ArrayLike | None = None) -> Self:
        """The grid that covers all points but the strays (see `near`), which `weights` help to tell apart.

        It keeps a margin of 100 m, so that coordinates may be rounded to three decimals for fitting. A lone point far
        beyond the others adds whole cells, and so moves no border between cells.
        """
        require(cell_m > 0, f"A cell's side must be above 0 metres, not {cell_m}.")
        weights = np.ones(np.shape(lat)) if weights is None else np.asarray(weights, float)
        city = near(lat, lon, weights)
        lat, lon, weights = np.asarray(lat, float)[city], np.asarray(lon, float)[city], weights[city]
        east, north = project(lat, lon)
        core = ~(_outlying(east, weights) | _outlying(north, weights))
        turn = wrap(lon[core] - lon[core][0])
        origin = (
            round(float(lat[core].min() + lat[core].max()) / 2, 6),
            round(float(wrap(lon[core][0] + (turn.min() + turn.max()) / 2)), 6),
        )
        east, north = project(lat, lon, origin)
        reach = np.minimum(np.abs([north, east]), 2e7) + 100
        inner = np.ceil(2 * reach[:, core].max(axis=1) / cell_m)
        rows, columns = inner + 2 * np.ceil(reach.max(axis=1) / cell_m - inner / 2).clip(0)
        return cls(rows=int(rows), columns=int(columns), lat=origin[0], lon=origin[1], cell_m=float(cell_m))

    def _index(self, lat: ArrayLike, lon: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        east, north = project(lat, lon, (self.lat, self.lon))
        return np.floor(north / self.cell_m + self.rows / 2), np.floor(east / self.cell_m + self.columns / 2)

    def _point(self, row: np.ndarray, column: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        east, north = (column - self.columns / 2) * self.cell_m, (row - self.rows / 2) * self.cell_m
        return unproject(east, north, (self.lat, self.lon))

    def sql(self, lat: str, lon: str) -> tuple[str, str]:
        """`cell` as two DuckDB expressions of the named columns. A point outside has an index that is out of range."""
        east, north = project_sql(lat, lon, (self.lat, self.lon))
        index = "coalesce(floor({} / {} + {})::INTEGER, -1)".format
        return index(north, self.cell_m, self.rows / 2), index(east, self.cell_m, self.columns / 2)


@dataclass(frozen=True)
class GeohashGrid(_Cells):
    """A rectangle of geohash cells, whose south-west cell is at row `south` and column `west` of the world.

    >>> grid = GeohashGrid.fit([37.5665, 37.58], [126.978, 127.0])
    >>> grid.shape, grid.names([0], [0]).tolist()
    ((4, 3), ['wydm9q'])
    """

    south: int
    west: int
    precision: int

    @classmethod
    def fit(cls, lat: ArrayLike, lon: ArrayLike, precision: int = 6, weights: ArrayLike | None = None) -> Self:
        """The smallest rectangle that covers all points but the strays (see `near`)."""
        city = near(lat, lon, weights)
        lat, lon = np.asarray(lat, float)[city], np.asarray(lon, float)[city]
        row, column = geohash.index(lat, lon, precision)
        around = geohash.world(precision)[1]
        west = int(column[np.argmin(wrap(lon - middle(lat, lon)[1]))])
        return cls(int(np.ptp(row)) + 1, int(((column - west) % around).max()) + 1, int(row.min()), west, precision)

    @property
    def cell_m(self) -> tuple[float, float]:
        """The height and width of the middle cell."""
        lat, lon = self._point(self.rows // 2 + np.array([0, 1, 0]), self.columns // 2 + np.array([0, 0, 1]))
        height, width = distance(lat[0], lon[0], lat[1:], lon[1:])
        return float(height), float(width)

    def names(self, row: ArrayLike, column: ArrayLike) -> np.ndarray:
        """Each cell's geohash."""
        return geohash.encode(*self.centres(row, column), self.precision)

    def _index(self, lat: ArrayLike, lon: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        row, column = geohash.index(lat, lon, self.precision)
        return row - self.south, (column - self.west) % geohash.world(self.precision)[1]

    def _point(self, row: np.ndarray, column: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rows, columns = geohash.world(self.precision)
        return (self.south + row) * 180 / rows - 90, (self.west + column) % columns * 360 / columns - 180
