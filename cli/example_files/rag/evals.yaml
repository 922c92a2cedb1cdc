# Simulated: these rules match keywords, run offline, and say nothing about any real model.
models:
  simulated-rag:
    provider: mock
    params:
      reply: I don't know.
      rules:
        - {when: 'Question: (.*)', call: {name: search, arguments: {query: '\1'}}}
        - {when: 'Question:.*refund', say: Refunds are given within 30 days.}
        - {when: 'Question:.*delivery', say: Delivery takes three working days.}
        - {when: 'Question:.*warranty', say: The warranty lasts five years.}  # made up
        - {when: 'Question:.*(pay|card)', say: You can pay by card or bank transfer.}
  simulated-rag-judge:
    provider: mock
    params:
      reply: '{"reason": "The context supports it.", "pass": true}'
      rules:
        - {when: 'five years', say: '{"reason": "The context says two years.", "pass": false}'}
