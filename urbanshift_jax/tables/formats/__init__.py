"""Publishers' layouts. Each is known by its header, and is turned into plain columns. docs/data.md describes them."""

from collections.abc import Callable
from dataclasses import dataclass

from urbanshift_jax.errors import require
from urbanshift_jax.tables.columns import OtherNumbers, compact
from urbanshift_jax.tables.formats import fema, hurdat2, jhu, long, noaa, oxcgrt, parcels, patterns, yjmob
from urbanshift_jax.tables.parts import Part
from urbanshift_jax.tables.source import Source


@dataclass(frozen=True)
class Format:
    """A layout with all the `names`.

    It can be asked for any plain column that it `gives`; if it gives none, for `OtherNumbers`.
    """

    names: set[str]
    gives: tuple[str, ...]
    reshape: Callable[[Source], Source]
    option: str | None = None

    def answers(self, source: Source) -> bool:
        return any(map(source.wants, self.gives)) if self.gives else OtherNumbers() in source.wanted


FORMATS = (
    Format({"uid", "d", "t", "x", "y"}, ("slot",), yjmob.pings),
    Format({"x", "y", "poi_count"}, ("category",), yjmob.places, "lookup"),
    Format({"countryname", "countrycode", "date"}, ("C1", "total_cases"), oxcgrt.reshape),
    Format({"province_state", "country_region"}, ("total_cases",), jhu.reshape),
    Format({"date_range_start"}, ("places",), patterns.reshape, "lookup"),
    Format({"disasternumber", "incidentbegindate"}, ("severity",), fema.reshape),
    Format({"storm", "radius_34_ne"}, ("severity",), hurdat2.reshape),
    Format({"date", "element", "data_value"}, (), noaa.ghcn_long, "units"),
    Format({"station", "date", "datatype", "value"}, (), noaa.ghcn_long, "units"),
    *(Format({"station", "date", name}, (), noaa.gsod, "units") for name in noaa.GSOD_ALONE),
    *(Format({"station", "date", name.lower()}, (), noaa.ghcn, "units") for name in noaa.GHCN),
    *(Format({name, "value"}, (), long.reshape) for name in long.NAMES),
)
PARCELS = Format({"year", "use"}, ("commercial_share",), parcels.reshape, "commercial")
NAMES = frozenset(compact(name) for one in (*FORMATS, PARCELS) for name in one.names)
_OPTIONS = frozendict(lookup="SafeGraph's patterns and YJMob100K's places", units="GHCN-Daily", commercial="parcels")


def _format(part: Part, source: Source) -> Format | None:
    names = set(map(compact, part.names))
    match source.table.format:
        case "parcels":
            likely = [PARCELS]
        case "plain":
            likely = []
        case None:
            likely = [one for one in FORMATS if names.issuperset(map(compact, one.names))]
    return next((one for one in likely if one.answers(source)), None)


def as_plain(source: Source) -> Source:
    """`source` itself, unless it has a publisher's layout."""
    known = {part.label: one for part in source.parts if (one := _format(part, source))}
    labels = {one.reshape: label for label, one in known.items()}
    require(len(labels) < 2, f"{' and '.join(labels.values())} have different layouts. Give files of one kind.")
    found = next(iter(known.values()), None)
    for option, owner in _OPTIONS.items():
        require(
            not getattr(source.table, option) or (found and found.option == option),
            f"`{option}` is an option of {owner} alone. Remove it{', or set `format`' * (option == 'commercial')}.",
        )
    return found.reshape(source) if found else source
