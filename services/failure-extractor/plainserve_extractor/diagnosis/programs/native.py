"""What any program in C++, Go or Rust prints: its logger's prefixes, and its last words."""

from plainserve.engines.log_profile import CLOCK, LEVEL, PLACE, TIME, Profile

PROFILE = Profile(
    logger_prefixes=(
        rf"\[?(?P<level>[IWEF])\d{{3,4}} {CLOCK}\d*(?: +\d+){{0,2}} {PLACE}\] ?",  # glog
        rf"{TIME}: (?P<level>[IWEF]) {PLACE}\] ?",  # TensorFlow's glog
        rf"{TIME} +{LEVEL} +(?:{PLACE} -- |[a-z_]+(?:::?[a-z_]+)*: )?",  # Ray, Rust's tracing
        rf"\[{TIME} {LEVEL} +[\w:]{{1,200}}\] ?",  # Rust's env_logger
        rf"{TIME} (?:\[(?i:{LEVEL})\] |\w{{1,80}}\.go:\d+: )",  # nginx, Go
        rf"{TIME}(?: -)? ?",
        rf"\[(?i:{LEVEL})\]:? ?",
        r"(?P<level>[Ww]arning|WARN): ",
    ),
    wrappers=(r"^terminate called |^exit status \d+$",),
    fatal=(r"terminate called |panic: |Memory access fault by GPU",),
    serving=(r"^(?:[Ss]erver (?:is )?(?:ready|started)|[Ll]istening on )",),
)
