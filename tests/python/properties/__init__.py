"""Seeded property tests. A failure names the command that repeats it."""
