env: light-dark
env_args: {}
observation_keys: null
steps: 1000
seed: 0
episodes: 2
discount: 0.98
step_limit: 40
observe_reward: true
num_envs: 1
workers: 0
encoder:
  kind: default
memory:
  kind: reservoir
  units: 8
  delays: 1
  traces: 8
objective:
  kind: kernel-density
  fit_memory: true
  rank: 8
  learning_rate: 0.02
  prior: 1.0
  kernel_weight: 1.0
  readout_weight: 1.0
control:
  kind: actor-critic
  hidden: 8
  learning_rate: 0.002
  effort: 0.2
  use_model: true
  optimism: 1.0
  trace: 0.8
  action_gap: 0.65
  discount: null
schedule:
  kind: interleaved
  validation_share: 0.2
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
