"""The two Bellman equations to which every criterion reduces, and their error bounds."""
