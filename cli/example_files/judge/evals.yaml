# Simulated: these rules match keywords, run offline, and say nothing about any real model.
models:
  simulated-support:
    provider: mock
    params:
      reply: We are sorry to hear that.
      rules:
        - {when: 'Customer:.*(broke|wrong|missing|charged)', say: Please send us a photo and we will put it right.}
  simulated-judge:
    provider: mock
    params:
      reply: '{"reason": "It gives no next step.", "pass": false}'
      rules:
        - {when: '<answer-\w+>\n.*(please|we will)', say: '{"reason": "It gives a next step.", "pass": true}'}
