"""Labelled data sets for `evaluate`: case folders, and the paper's three in their publishers' layouts."""
