"""What a piece of text says about a failure."""

import msgspec

from plainserve.failure.causes import Rule


class Diagnosis(msgspec.Struct, frozen=True):
    """A quoted line, its cause and its fix. Any may be empty, but a cause always has a fix."""

    evidence: str = ""
    """One redacted line of at most 500 UTF-8 bytes."""

    cause: str = ""
    """A PascalCase label from a closed set, so it is safe as a metric label."""

    hint: str = ""
    """What to change, in at most 250 bytes. Nothing in it but a number comes from the input."""

    @classmethod
    def of(cls, rule: Rule | None, evidence: str) -> "Diagnosis":
        """The evidence, with the cause and the fix of the rule that matched it, if one did."""
        return cls(evidence, rule.cause, rule.hint) if rule else cls(evidence)

    def or_hint(self, hint: str) -> "Diagnosis":
        """With this fix, unless it has one."""
        return self if self.hint else Diagnosis(self.evidence, hint=hint)
