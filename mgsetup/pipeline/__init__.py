"""The session: keys, reuse, commits and the memory plan. Nothing here starts a process."""
