"""The daemon, its CLI and HMI: builds the parts, owns tasks, schedule and shutdown."""
