"""Reports from the ledger: spend, chargeback, reconciliation and advice."""
