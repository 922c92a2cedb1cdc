- role: system
  content: "You route support tickets. Answer with one word: billing, shipping, account or technical."
- role: user
  content: "Ticket: {{ input }}"
