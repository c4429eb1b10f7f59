# The same actor-critic on the current observation alone.
memory:
  kind: none
objective:
  kind: none
