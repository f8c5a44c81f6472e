"""Many gateways on one database: the link from each, and the console over them all."""
