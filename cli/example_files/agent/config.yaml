# Run both prompts, compare how often three tries all pass, and read a failure:
#   evals run --use-case agent --all-prompts --repeat 3 --summary
#   evals compare prompts --use-case agent --metric 'pass^3'
#   evals query results --run agent/simulated-agent/v1 --status fail --limit 1 --fields case,scores,messages
# The simulated model always answers alike, so its pass^3 is its score. A real one's is usually lower.
description: Refund an order only if the policy allows it
models: [simulated-agent]
tools:
  - name: find_order
    description: Gives an order's age in days.
    parameters: &by_id {type: object, properties: {id: {type: string}}, required: [id]}
    returns: {id: '{{ id }}', age_days: '{{ age_days }}'}
  - {name: read_policy, description: Gives the refund policy., returns: Refund only within 30 days.}
  - {name: refund, description: Refunds an order., parameters: *by_id, function: 'use-cases/agent/shop.py:refund', writes: true}
max_steps: 6
scorers:
  - {type: json, name: refunded, of: state, match: fields}
  - {type: tool-call, name: looked-it-up, tool: find_order, weight: 0}  # or doing nothing would pass an old order
