"""Which rows to ask about."""
