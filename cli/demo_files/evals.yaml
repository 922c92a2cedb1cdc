# Both models are simulated: they match keywords, run offline, and say nothing about any real model.
# Each follows the first rule whose `when` is in the prompt, for a `chance` share of prompts.
models:
  sim-small:
    provider: mock
    params:
      latency: 0.3
      reply: technical
      rules:
        - {when: '^Which team', say: 'This looks like one for customer support.', chance: 0.35}
        - {when: '(?s)Ticket:.*(charge|invoice|refund|price)', say: billing, chance: 0.9}
        - {when: '(?s)Ticket:.*(parcel|deliver|tracking)', say: shipping, chance: 0.9}
        - {when: '(?s)Ticket:.*(password|log in|account)', say: account, chance: 0.9}
  sim-large:
    provider: mock
    params:
      latency: 0.6
      reply: technical
      rules:
        - {when: '^Which team', say: 'I would send this to the team that handles such tickets.', chance: 0.3}
        - {when: '(?s)Ticket:.*(charge|invoice|refund|price|card|VAT)', say: billing}
        - {when: '(?s)Ticket:.*(parcel|deliver|tracking|courier|customs|arrive)', say: shipping}
        - {when: '(?s)Ticket:.*(password|log in|account|two-factor|profile|username)', say: account}
