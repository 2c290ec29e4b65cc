"""What an agent's scripts use in the sandbox: the toolkit, bound to the record that the call is about."""
