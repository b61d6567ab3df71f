"""Select the rows to label next."""
