"""An outcome as files: metrics, tables, maps and the report."""

from collections.abc import Sequence
from dataclasses import asdict

import pandas as pd

from urbanshift_jax.commands.files import Contents, to_json
from urbanshift_jax.commands.request import Request
from urbanshift_jax.report.content import Chapter, Section
from urbanshift_jax.report.page import render
from urbanshift_jax.tables import Audit, is_escaped
from urbanshift_jax.task import Outcome


def chapter(request: Request, outcome: Outcome, command: str, extra: Sequence[Section] = ()) -> Chapter:
    """The task's own sections, with the scores before them and the audit after."""
    sections = [Section(f"Scores: {group}", table=score_table(outcome, group)) for group in outcome.scores]
    if outcome.comparisons:
        text = (
            "The model's score minus the baseline's, with a 95% paired bootstrap interval. "
            "An interval that holds zero shows no clear winner."
        )
        table = pd.DataFrame(map(asdict, outcome.comparisons)).rename(columns={"units": "resampled"})
        sections.append(Section("Against each baseline", text, table))
    sections += [*outcome.sections, *extra, audit_section(request.audit)]
    return Chapter(request.study.task, outcome.finding, outcome.notes, sections, command)


def score_table(outcome: Outcome, group: str) -> pd.DataFrame:
    """A row for each method, and a column for each metric."""
    return pd.DataFrame([{"method": method} | scores for method, scores in outcome.scores[group].items()])


def audit_section(audit: Audit) -> Section:
    """What was read and dropped."""
    return Section("Data audit", table=audit.frame())


def contents(outcome: Outcome, account: Chapter, title: str) -> Contents:
    """Every file of a result, by name."""
    files: dict[str, str | pd.DataFrame] = {f"{name}.csv": table for name, table in outcome.tables.items()}
    # Ids that the CSV had to mark as text cannot be joined from it.
    files |= {f"{name}.parquet": table for name, table in outcome.tables.items() if is_escaped(table)}
    files |= {f"{name}.geojson": table for name, table in outcome.maps.items()}
    files["report.html"] = render(f"urbanshift {account.name}: {title}", [account])
    if outcome.scores:
        comparisons = [{key: None if pd.isna(x) else x for key, x in asdict(c).items()} for c in outcome.comparisons]
        metrics = {"scores": outcome.scores, "comparisons": comparisons, "protocol": outcome.protocol}
        files["metrics.json"] = to_json(metrics | {"finding": outcome.finding, "notes": list(outcome.notes)})
    return files
