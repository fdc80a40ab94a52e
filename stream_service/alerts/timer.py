"""The timer behind a rule's `for_s` and `clear_s`."""

from stream_service.queries.rule import Rule

SLACK_S = 1e-6  # as floats, ten tenths are under one


class RuleTimer:
    def __init__(self, rule: Rule) -> None:
        self._rule = rule
        self._contrary_s: float | None = None  # for how long results have been against the present state
        self._last_moment: float | None = None
        self.first_moment = 0.0  # of the first of those results

    def flips(self, is_active: bool, is_met: bool, moment: float) -> bool:
        """Takes one result, and returns whether the alert is to start or end with it."""
        passed = 0.0 if self._last_moment is None else max(moment - self._last_moment, 0.0)
        self._last_moment = moment
        if is_met == is_active:
            self._contrary_s = None
            return False
        if self._contrary_s is None:
            self._contrary_s, self.first_moment = 0.0, moment
        else:
            self._contrary_s += passed
        if self._contrary_s + SLACK_S < (self._rule.clear_s if is_active else self._rule.for_s):
            return False
        self._contrary_s = None
        return True

    def pause(self) -> None:
        """Leaves out the time from the last result to the next."""
        self._last_moment = None
