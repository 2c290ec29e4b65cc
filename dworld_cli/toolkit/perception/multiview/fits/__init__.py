"""One way to fit each kind of shape to a robot's views. `peeling` chooses among them."""
