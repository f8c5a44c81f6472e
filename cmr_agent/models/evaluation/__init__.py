"""Compares detectors on labelled data. Only `judge` ever sees a label."""
