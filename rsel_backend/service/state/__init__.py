"""What the backend keeps: the store, its migrations, and typed records."""
