# The recurrent policy gradient, the baseline of the AIS paper.
steps: 150000
num_envs: 10
memory:
  kind: recurrent
  cell: lstm
  units: 20
  embedding: 0
objective:
  kind: none
control:
  kind: reinforce
  hidden: 20
  learning_rate: 0.001
  baseline: history
  train_memory: true
schedule:
  kind: iterations
