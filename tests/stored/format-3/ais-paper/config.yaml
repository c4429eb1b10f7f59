env: cartpole-no-velocity
env_args: {}
observation_keys: null
steps: 1000
seed: 0
episodes: 2
discount: 0.98
step_limit: 200
observe_reward: false
num_envs: 10
workers: 0
encoder:
  kind: default
memory:
  kind: recurrent
  cell: gru
  units: 5
  embedding: 5
objective:
  kind: ais
  target: state
  hidden: 5
  reward_weight: 0.9090909090909091
  reduction: sum
  scale_rewards: false
  learning_rate: 0.1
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
  train_memory: false
schedule:
  annealing: 0.0
  kind: iterations
  batch: 300
  exploration: 0.0
trainer:
  accelerator: cpu
  precision: "32-true"
  devices: 1
  num_nodes: 1
  checkpoint_seconds: 2.0
  max_steps: null
  threads: 1
  loggers: []
  curve_points: 10
