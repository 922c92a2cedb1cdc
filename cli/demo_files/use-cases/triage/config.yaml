description: Route a support ticket to its team (40 model-written, model-labelled cases)
models: [sim-large]  # when a run names none
scorers:
  - {type: exact, ignore_case: true}
