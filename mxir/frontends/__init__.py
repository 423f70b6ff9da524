"""Front ends. They only describe a problem at the graph level; the passes do the rest."""
