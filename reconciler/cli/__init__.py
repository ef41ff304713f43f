"""Commands and their files; wires the other layers together."""
