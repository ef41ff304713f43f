"""How many nodes the real cluster-autoscaler leaves, alone and beside our controller."""
