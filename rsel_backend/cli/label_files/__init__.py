"""Read the labels that users already have, and match them to images. `sources.read_source` is the entry point."""
