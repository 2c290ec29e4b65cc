"""From fitted shapes to a twin that stands still, and back."""
