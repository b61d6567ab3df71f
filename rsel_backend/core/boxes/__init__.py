"""The arithmetic of boxes. A rect is (left, top, right, bottom), in fractions of the upright image.

The geometry is plain NumPy, because `shapely` takes several times as long on upright rectangles.
"""
