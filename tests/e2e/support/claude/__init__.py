"""Runs the real Claude Code client against a mock of the Messages API, with no account and no network."""
