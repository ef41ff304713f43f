"""The running controller: wires the engine to the API server, the policy file and the ports."""
