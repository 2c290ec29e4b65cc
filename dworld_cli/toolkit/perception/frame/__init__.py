"""A twin from an imported RGB-D frame: real depth, piles and print, and no second look. See `draft`."""
