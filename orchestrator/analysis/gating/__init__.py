"""Baselines and gates: setting them up, deciding them, and forecasting what they will decide."""
