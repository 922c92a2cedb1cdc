"""Run LLM evaluations across models and prompts, and say whether a difference is real."""

__version__ = "0.1.0"
