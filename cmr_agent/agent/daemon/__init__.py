"""The running service: its parts, each with one job, and `service.Daemon`, which owns their lifetime."""
