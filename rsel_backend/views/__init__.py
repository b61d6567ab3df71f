"""Better views of a pool than the first encoder gives, made in the background."""
