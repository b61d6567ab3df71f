"""The arithmetic of boxes. A rect is (left, top, right, bottom), as shares of the upright image."""
