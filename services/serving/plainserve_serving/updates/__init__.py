"""What guards an update, beyond the planner's rolling rules.

- decisions.py: one model's records, and which of them are stored yet
- records.py: how a record begins, and what the planner is to aim for
- outcomes.py: how a record moves on
- trigger.py: whether a failure is reason enough for a rollback
- upgrade.py: the record of an update that an earlier release began
- trial.py: the verdict of a trial
"""
