# SISE with tuned settings, the same for every task.
steps: 400000
num_envs: 100
observe_reward: true
memory:
  kind: echo-state
  activation: tanh
  leak: 0.5
objective:
  kind: scalar-density
  state_bandwidth: 0.7
  learning_rate: 0.02
  queries: 128
  most_passes: 4
  tolerance: 0.0
control:
  kind: online-actor-critic
  hidden: 32
  learning_rate: 0.003
  critic_learning_rate: 0.01
  randomness: 0.012
  scale_rewards: true
schedule:
  kind: alternating
  anchors: 2000
  draws: 10
  annealing: 0.4
