"""Shows where a photo's class is seen, and redraws it as another class from the pixels of real photos."""
