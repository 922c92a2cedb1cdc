# Run it, and read its mistakes:
#   evals run --use-case classifier --summary
#   evals query results --run latest --status fail --fields case,vars,expected,output
description: Say whether a review is positive, negative or neutral
models: [simulated-classifier]
scorers:
  - {type: exact, normalize: squad}  # overlooks letter case and punctuation
metrics: [macro_f1, recall.negative]
gate: {at_least: {macro_f1: 0.6}}
