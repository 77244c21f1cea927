"""Every rule that gives a cause."""

from plainserve_extractor.evidence import log_rules, status_rules

RULES = (
    *log_rules.LOG_RULES,
    *status_rules.SCHEDULING_RULES,
    *status_rules.IMAGE_PULL_RULES,
    *status_rules.CONTAINER_CONFIG_RULES,
    *status_rules.CONTAINER_START_RULES,
    *status_rules.POD_EVENT_RULES,
)
