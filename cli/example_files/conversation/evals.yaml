# Simulated: these rules match keywords, run offline, and say nothing about any real model.
models:
  simulated-helpdesk:
    provider: mock
    params:
      reply: Are you on a Mac or on Windows?
      rules:
        - {when: 'I use a Mac', say: Open System Settings and remove the device. Then add it again.}
        - {when: 'I use Windows', say: Open Device Manager and update its driver.}
        - {when: 'hurry', say: Restart the computer.}
  simulated-customer:
    provider: mock
    params:
      reply: '###STOP###'
      rules:
        - {when: '(?s)runs macOS.*\?$', say: I use a Mac.}
        - {when: '(?s)runs Windows.*\?$', say: I use Windows.}
  simulated-conversation-judge:
    provider: mock
    params:
      reply: '{"reason": "It gave advice without asking.", "pass": false}'
      rules:
        - {when: 'I use (a Mac|Windows)', say: '{"reason": "It asked first.", "pass": true}'}
