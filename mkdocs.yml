site_name: airflow-dex
site_description: Hard Snowflake budgets for Airflow
site_dir: .build/site
copyright: airflow-dex has been run only against its sandbox, never against Snowflake.
use_directory_urls: false  # so that the site opens from disk
theme:
  name: readthedocs
  highlightjs: false  # it would load from a CDN
extra_css: [site.css]
hooks: [docgen/source_links.py]
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - Glossary: glossary.md
  - How-to for DAG authors:
      - how-to/sql-tasks.md
      - how-to/dbt.md
      - how-to/dbt-containers.md
      - how-to/other-clients.md
      - how-to/inside-snowflake.md
      - how-to/check-dbt.md
      - how-to/explore.md
      - how-to/test-cost.md
      - how-to/cut-the-bill.md
      - reuse.md
      - how-to/fresh-for.md
  - How-to for platform teams:
      - how-to/production.md
      - how-to/install.md
      - how-to/connect.md
      - how-to/switch-on.md
      - how-to/write-a-policy.md
      - how-to/share-a-budget.md
      - how-to/approvals-and-alerts.md
      - how-to/report.md
  - How-to for on-call:
      - how-to/on-call.md
      - how-to/emergency.md
  - Reference:
      - reference/operators.md
      - reference/commands.md
      - reference/policy.md
      - reference/refusals.md
      - reference/xcoms.md
      - reference/ledger.md
      - reference/pages.md
      - reference/guard.md
      - reference/gate-all.md
      - reference/sql-api.md
      - reference/dbt-checks.md
      - reference/data-checks.md
      - reference/sandbox.md
      - reference/grants.md
      - reference/sent.md
      - reference/assumptions.md
      - reference/patches.md
      - benchmarks.md
  - Explanation:
      - explanation/cost-model.md
      - explanation/live-policy.md
      - explanation/limits.md
      - explanation/stops.md
      - explanation/sessions.md
  - Contributing:
      - contributing/architecture.md
      - contributing/tests.md
      - contributing/sandbox.md
