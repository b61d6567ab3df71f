"""What the columns and cells of a label table mean, for classes and for tags."""
