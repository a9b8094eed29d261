"""Tools built on the gate: dbt checks, data checks, reports, the self-test and the demo."""
