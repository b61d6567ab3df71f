"""What can be said of an image: the types of answer, and the votes that a label is derived from."""
