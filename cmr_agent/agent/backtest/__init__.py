"""Replays history through the live rules, and reports on it."""
