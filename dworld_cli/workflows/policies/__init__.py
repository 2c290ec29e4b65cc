"""A twin as a place to train and test policies: varied starts, demonstrations and evaluation."""
