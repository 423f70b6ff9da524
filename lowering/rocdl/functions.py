def expand(name, operands): return None
