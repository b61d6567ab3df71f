"""From bytes to pixels: finding, decoding and saving images and videos."""
