"""The Sense and Plan roles, and the agents that fill them."""
