# Run it, and see what was retrieved for the answers that failed:
#   evals run --use-case rag --summary
#   evals query results --run latest --status fail --fields case,output,context,scores
# An app of your own that returns its `context` can be the model, and then needs no `tools`.
description: Answer from the help pages, and from nothing else
models: [simulated-rag]
tools:
  - name: search
    description: Finds the help pages that best fit a query.
    parameters: {type: object, properties: {query: {type: string}}, required: [query]}
    function: use-cases/rag/search.py:search
    retrieves: true  # what it returns is the trial's context
max_steps: 4
scorers:
  - {type: retrieval, name: recall, metric: recall, k: 2, relevant: pages}
  - {type: judge, name: faithfulness, preset: faithfulness, model: simulated-rag-judge}
gate: {at_least: {scorer.recall: 0.75, scorer.faithfulness: 0.75}}
