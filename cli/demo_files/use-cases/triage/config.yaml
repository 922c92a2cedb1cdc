description: Route a support ticket to its team (40 model-written, model-labelled cases)
scorers:
  - {type: exact, ignore_case: true}
