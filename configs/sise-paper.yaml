# SISE with its paper's settings. Five collections of N x L steps take half of the budget.
steps: 6000000
num_envs: 20
observe_reward: true
memory:
  kind: echo-state
objective:
  kind: scalar-density
control:
  kind: online-actor-critic
schedule:
  kind: alternating
