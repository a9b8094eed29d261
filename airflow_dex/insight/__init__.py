"""What the ledger has to say: spend, chargeback, reconciliation and advice."""
