# Have the judge grade a model's replies:
#   evals run --use-case judge --summary
# Then check it on the recorded replies, whose labels are model-labelled:
#   evals rescore --use-case judge --column reply --summary
#   evals label add --run latest --column label --by example --by-model
#   evals compare labels --run latest --cases
description: Grade support replies by a rubric, and check the judge against labels
models: [simulated-support]
scorers:
  - type: judge
    name: next-step
    model: simulated-judge
    rubric: The reply names one concrete thing that the customer or the shop will do next.
