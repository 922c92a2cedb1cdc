"""Starts, resumes, estimates and follows whole sweeps."""
