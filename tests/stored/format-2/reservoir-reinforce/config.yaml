env: tiger
env_args: {}
steps: 1000
seed: 0
episodes: 2
discount: 0.95
step_limit: 20
observe_reward: false
num_envs: 4
workers: 0
memory:
  kind: reservoir
  units: 4
  delays: 1
objective:
  kind: none
control:
  hidden: 5
  activation: tanh
  inverse_temperature: 1.0
  deviation: 1.0
  randomness: 0.0
  scale_rewards: false
  kind: reinforce
  learning_rate: 0.08
  baseline: none
  critic_learning_rate: null
  trace: 1.0
  train_memory: true
schedule:
  kind: iterations
  batch: 300
  exploration: 0.0
trainer:
  accelerator: cpu
  precision: 32-true
  devices: 1
  num_nodes: 1
  checkpoint_seconds: 2.0
  threads: 1
  loggers: []
  curve_points: 10
