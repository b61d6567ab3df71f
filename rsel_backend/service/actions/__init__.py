"""What people ask for, whether by a command or from a page."""
