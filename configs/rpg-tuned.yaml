# The recurrent policy gradient with tuned settings, the same for every task.
steps: 400000
num_envs: 80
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
  learning_rate: 0.01
  baseline: state
  trace: 0.5
  randomness: 0.06
  scale_rewards: true
  train_memory: true
schedule:
  kind: iterations
  batch: 400
  annealing: 0.5
