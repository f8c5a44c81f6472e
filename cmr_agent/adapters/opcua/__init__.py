"""OPC UA: a read-only client for plant servers, and a server that publishes the agent's own state."""
