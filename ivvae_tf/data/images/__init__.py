"""The way from bytes to pixels, and where pixels are kept."""
