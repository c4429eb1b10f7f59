# AIS with tuned settings, the same for every task. The memory learns more slowly than the policy,
# which otherwise cannot follow the changing state.
steps: 400000
num_envs: 80
memory:
  kind: recurrent
  units: 16
  embedding: 16
objective:
  kind: ais
  target: observation
  hidden: 16
  reward_weight: 0.4
  reduction: mean
  scale_rewards: true
  learning_rate: 0.003
control:
  kind: reinforce
  hidden: 16
  learning_rate: 0.02
  baseline: state
  trace: 0.5
  randomness: 0.06
  scale_rewards: true
schedule:
  kind: iterations
  batch: 400
  annealing: 0.5
