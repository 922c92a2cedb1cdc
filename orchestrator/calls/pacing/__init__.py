"""The rules for how fast to send. They do no I/O and are given the time, so a simulated clock can test them."""
