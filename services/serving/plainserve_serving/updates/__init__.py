"""What guards an update, beyond the planner's rolling rules."""
