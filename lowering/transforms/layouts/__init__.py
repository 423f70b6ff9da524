"""`mx-choose-layouts`: encodings for the tiles that have none."""
