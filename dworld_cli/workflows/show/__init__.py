"""Reading a record back: round by round, as a page, and checked against the rules."""
