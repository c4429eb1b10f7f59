# The reservoir stays as it was drawn. The density, the actor and the critic still learn.
objective:
  fit_memory: false
