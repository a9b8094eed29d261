create database dex_ledger;
