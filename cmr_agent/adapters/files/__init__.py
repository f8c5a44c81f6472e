"""Historian exports and other tables of samples: one reader, and the writers."""
