"""Labels: verdicts on outputs that a judge is checked against, and the scores that they correct."""
