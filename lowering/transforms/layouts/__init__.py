"""`mx-choose-layouts`: encodings for the tiles that have none, with few conversions and no search.

1. widening.py turns each dot into one that the chip has instructions for.
2. uses.py says how each operand's encoding follows from that of its user.
3. groups.py merges the tiles that can share an encoding. Iotas, splats and masks stay out.
4. choice.py gives each group one encoding: its author's, its dots', or its widest access's.
5. rewrite.py sets the types, converts between groups, and builds what stayed out for each user.
"""
