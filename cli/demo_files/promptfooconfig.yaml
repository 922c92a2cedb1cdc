# A promptfoo suite, on which to try `evals import promptfoo`.
description: Greets a customer
prompts:
  - "Dear {{ name }}, thank you for asking about {{ topic }}."
providers: [echo]
defaultTest:
  assert:
    - {type: contains, value: "{{ name }}"}
tests:
  - description: Does not apologise
    vars: {name: Ada, topic: [refunds, delivery]}
    assert:
      - {type: not-icontains, value: sorry}
