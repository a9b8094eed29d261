"""How long a statement will take, from its history or from the bytes it reads. No I/O."""
