"""Each module here lists its subcommands in COMMANDS, and imports what is slow only when one runs."""
