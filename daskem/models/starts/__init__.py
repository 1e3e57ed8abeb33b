"""How models make starts, and move out of poor maxima."""
