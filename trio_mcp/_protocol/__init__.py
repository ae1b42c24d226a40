"""Rules of the protocol that need no I/O."""
