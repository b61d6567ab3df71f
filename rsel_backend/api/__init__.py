"""The public campaigns, which check a caller's arguments and pass them to the one labelling loop."""
