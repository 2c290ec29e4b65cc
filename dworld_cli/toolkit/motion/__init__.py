"""Writing chunks: tool poses, routes between them, and the search for one that passes the gate."""
