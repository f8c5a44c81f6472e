"""Plain data and rules. No I/O, torch or clock reads."""
