"""Proposes a configuration from recorded samples or from a list of variables."""
