env: light-dark
env_args: {}
steps: 1000
seed: 0
episodes: 5
discount: 0.98
step_limit: 40
observe_reward: true
num_envs: 20
workers: 0
memory:
  kind: echo-state
  units: 16
  leak: 0.2
  learn_leak: true
  activation: relu
  first_mean: 0.0
  first_deviation: 0.1
objective:
  kind: scalar-density
  kernel: smooth-l1
  state_bandwidth: null
  action_bandwidth: null
  observation_bandwidth: null
  reward_bandwidth: null
  floor: 0.001
  learning_rate: 0.05
  queries: 256
  pass_steps: 10
  most_passes: 5
  tolerance: 0.01
control:
  hidden: 16
  activation: relu
  inverse_temperature: 1.0
  deviation: 1.0
  randomness: 0.0
  scale_rewards: false
  kind: online-actor-critic
  learning_rate: 0.005
  critic_learning_rate: 0.05
  decay_updates: null
schedule:
  kind: alternating
  alternations: 2
  anchors: 60
  draws: 4
  fitting_share: 0.5
  batch: 2000
trainer:
  accelerator: cpu
  precision: 32-true
  devices: 1
  num_nodes: 1
  checkpoint_seconds: 2.0
  threads: 1
  loggers: []
  curve_points: 10
