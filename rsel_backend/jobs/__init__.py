"""Slow work on pixels, run beside the loop: the image-text encoder, class names and fine-tuning."""
