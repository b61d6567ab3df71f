"""A page for each project. It only reads."""
