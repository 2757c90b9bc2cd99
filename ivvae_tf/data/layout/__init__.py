"""What the files and folders of a tree mean."""
