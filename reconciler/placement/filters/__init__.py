"""The scheduler's hard rules, one in each file. `placement/fit.py` lists them in order."""
