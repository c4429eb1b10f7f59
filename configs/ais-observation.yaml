# AIS with its paper's settings, predicting the next observation: 500 iterations of 300 steps.
steps: 150000
num_envs: 10
memory:
  kind: recurrent
objective:
  kind: ais
  target: observation
control:
  kind: reinforce
schedule:
  kind: iterations
