"""The ledger: open windows, append-only entries and running totals, in SQLite or Postgres."""
