"""The measurements behind the manual's tables. `python -m benchmarks --help` says how to run them.

A benchmark is a module or package in this folder with

    runs(**options) -> list[dict]    each run's arguments, as JSON values
    measure(**run) -> dict           one run's result, as JSON values
    tables(records) -> dict          optional: Markdown tables by name, from `runner.tables.table`

A record is a run's arguments and its result in one dict. Without `tables`, each record is a row of
a table that has the benchmark's name. A table replaces the one under `<!-- name -->` in the manual.
Each run is stored with the commit that made it, so commit your code before you measure.
"""
