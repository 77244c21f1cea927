"""Kubernetes' label selectors."""

from collections.abc import Mapping

from plainserve.api.meta import Json


def keys(selector: Json) -> list[str]:
    expressions = selector.get("matchExpressions", ())
    return [*selector.get("matchLabels", ()), *(expression["key"] for expression in expressions)]


def matches(selector: Json, own: Mapping[str, str]) -> bool:
    def holds(expression: Json) -> bool:
        key, operator = expression["key"], expression["operator"]
        found = own.get(key) in expression["values"] if operator.endswith("In") else key in own
        return found == (operator in ("In", "Exists"))

    wanted, expressions = selector.get("matchLabels") or {}, selector.get("matchExpressions") or ()
    return wanted.items() <= own.items() and all(map(holds, expressions))
