"""Plans, explanations and the policy in force, as typed JSON."""
