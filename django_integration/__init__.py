"""The Django app: models, their QuerySets, the admin, checks and commands."""
