"""`python -m airflow_dex` is `airflow-dex`."""

from airflow_dex.cli.main import main

raise SystemExit(main())
