# Simulated: these rules match keywords, run offline, and say nothing about any real model.
models:
  simulated-classifier:
    provider: mock
    params:
      reply: neutral
      rules:
        - {when: 'Review:.*(love|great|perfect|best)', say: positive}
        - {when: 'Review:.*(broke|awful|never|returned)', say: negative}
