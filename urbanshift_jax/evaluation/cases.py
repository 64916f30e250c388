"""A scenario beside its base case, under the same column names in every task."""

import pandas as pd


def side_by_side[Case: (pd.Series, pd.DataFrame)](base: Case, scenario: Case) -> pd.DataFrame:
    """The columns `base`, `scenario` and `difference` of two cases with the same index.

    Of two tables, they are `base_NAME`, `scenario_NAME` and, for each column of numbers, `difference_NAME`.

    >>> side_by_side(pd.Series([5.0]), pd.Series([3.0])).to_dict("records")
    [{'base': 5.0, 'scenario': 3.0, 'difference': -2.0}]
    """
    if isinstance(base, pd.Series):
        return pd.DataFrame({"base": base, "scenario": scenario, "difference": scenario - base})
    difference = scenario.select_dtypes("number") - base.select_dtypes("number")
    cases = {"base": base, "scenario": scenario, "difference": difference}
    return pd.concat([table.add_prefix(f"{name}_") for name, table in cases.items()], axis=1)
