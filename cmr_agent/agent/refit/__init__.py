"""Refits that cannot learn a fault unnoticed: eligible data, a candidate, the gate, an outcome."""
