"""Runs the real Codex client against a mock of the Responses API, with no account."""
