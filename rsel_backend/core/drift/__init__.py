"""Test whether the images that arrive after a proof differ from those that it covered."""
