"""What is wrong with a folder of images, found before anyone labels it."""
