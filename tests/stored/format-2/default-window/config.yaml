env: cartpole
env_args: {}
steps: 1000
seed: 0
episodes: 2
discount: 0.98
step_limit: 200
observe_reward: true
num_envs: 4
workers: 0
memory:
  kind: window
  length: 2
objective:
  kind: none
control:
  kind: natural-actor-critic
  hidden: 8
  learning_rate: 0.005
  effort: 0.2
  use_model: true
  optimism: 1.0
  caution: 0.15
schedule:
  kind: growing
  first: 500
  growth: 1.8
trainer:
  accelerator: cpu
  precision: 32-true
  devices: 1
  num_nodes: 1
  checkpoint_seconds: 2.0
  threads: 1
  loggers: []
  curve_points: 10
