"""What an agent computes with: perception, motion skills and search."""
