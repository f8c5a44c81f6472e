"""The outside: protocols, files, databases, notifiers and the simulated plant."""
