"""The parts of a policy that guards and strategies read."""
