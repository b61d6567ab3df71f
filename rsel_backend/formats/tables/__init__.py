"""Reads classes and tags from the columns and cells of a label table."""
