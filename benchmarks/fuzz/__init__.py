"""A seeded fuzzer of every decoder. docs/limits.md gives the command."""
