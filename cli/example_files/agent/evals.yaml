# Simulated: these rules match keywords, run offline, and say nothing about any real model.
models:
  simulated-agent:
    provider: mock
    params:
      rules:
        - {when: 'order (A\d+)', call: {name: find_order, arguments: {id: '\1'}}}
        - {when: 'Read the policy', call: {name: read_policy}}
        - {when: '(?s)age_days\W+([4-9]\d).*within 30 days', say: 'Sorry, that order is too old for a refund.'}
        - {when: 'order (A\d+)', call: {name: refund, arguments: {id: '\1'}}, say: I have refunded it.}
