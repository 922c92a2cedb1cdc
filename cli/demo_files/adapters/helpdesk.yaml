# Your own HTTP service can be a model: `evals run --use-case triage --model adapter:helpdesk`.
description: Stands in for a service, and sends every ticket to billing.
pipeline:
  - select: "{team: 'billing'}"
  # - request: {url: "http://127.0.0.1:8000/route", json: {ticket: "{{ case.input }}"}}
output: team
