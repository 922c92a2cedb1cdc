"""The scorer types, and the readers of answers and verdicts that they use. `registry` lists them."""
