"""The TOML schema and sample files."""
