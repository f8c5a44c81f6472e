"""Watches that the sensors of a plant still follow its actuators."""
