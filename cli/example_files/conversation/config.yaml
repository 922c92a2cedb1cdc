# Run it, and read a conversation that failed:
#   evals run --use-case conversation --summary
#   evals query results --run latest --status fail --limit 1 --fields case,scores,messages
description: Find out which system a customer has before giving advice
models: [simulated-helpdesk]
user:  # a model plays the customer, after the first message
  model: simulated-customer
  prompt: Your computer runs {{ system }}, which you say only when asked. You are done once you have steps to try.
  max_turns: 4
scorers:
  - type: judge
    name: asks-first
    model: simulated-conversation-judge
    rubric: The assistant asked which system the user has before it gave any steps, and its steps fit {{ system }}.
