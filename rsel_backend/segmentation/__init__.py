"""Finds objects as masks. It is the detector's job, with a network that also looks at the pixels."""
