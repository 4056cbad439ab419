"""A time that was given as an option."""

from orchestrator.errors import BadInput

_LONGEST = 3650 * 86400


def seconds_of(option: str, typed: str) -> float:
    from orchestrator.scenario.units import parse_duration

    try:
        seconds = parse_duration(typed)
    except ValueError as error:
        raise BadInput(f"{option}: {error}") from None
    if seconds > _LONGEST:
        raise BadInput(f"{option}: more than ten years, which is the limit")
    return seconds
