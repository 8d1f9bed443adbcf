"""Hard filters. They run before anything else, and fail closed: doubt is an error, not a pass."""

from collections import Counter
from collections.abc import Callable, Sequence
from datetime import datetime

from listwise.errors import UsageError
from listwise.types.access import PUBLISHED_STATUSES, access_field_like, is_withheld
from listwise.types.declaring import Importable
from listwise.types.request import Candidate, Identity
from listwise.types.values import Value

Predicate = Callable[[Candidate, Identity | None], bool]


class Filters(Value):
    """Which candidates an identity may see. Tenant, groups and validity are always checked."""

    statuses: frozenset[str] | None = None
    """Those that pass, in any letter case; any other is filtered out. No status at all passes.

    By default "published" and "active" pass, and one that is not plainly withheld is an error.
    """
    require_tenant: bool = False
    """Treat a candidate with no tenant as an error instead of as shared."""
    predicates: dict[str, Importable[Predicate]] = {}
    """Further tests, under the names that the result counts them by."""

    def apply(
        self, candidates: Sequence[Candidate], identity: Identity | None, as_of: datetime
    ) -> tuple[list[int], dict[str, int]]:
        """Return the positions that pass, and the number of the others by reason."""
        passed: dict[str, int] = {}
        barred: dict[str, str] = {}
        for position, candidate in enumerate(candidates):
            if doubt := self._doubt(candidate, identity):
                raise UsageError(f"Candidate {position} {doubt}")
            reason = self.reason_against(candidate, identity, as_of)
            if reason == "status" and self.statuses is None and not is_withheld(candidate.status):
                raise UsageError(
                    f"Candidate {position} has the status {candidate.status!r}, which may or may "
                    "not mean that it can be shown. List those that pass in Filters(statuses=...)."
                )
            if reason:
                barred.setdefault(candidate.id, reason)  # and with it, any copy of it
            else:
                passed.setdefault(candidate.id, position)
        refused = Counter(
            barred.get(candidate.id, "duplicate")
            for position, candidate in enumerate(candidates)
            if candidate.id in barred or passed[candidate.id] != position
        )
        return [p for key, p in passed.items() if key not in barred], dict(sorted(refused.items()))

    def reason_against(
        self, candidate: Candidate, identity: Identity | None, as_of: datetime
    ) -> str | None:
        asker = identity or _NOBODY
        if candidate.tenant is not None and candidate.tenant != asker.tenant:
            return "tenant"
        if candidate.allowed_groups is not None and not candidate.allowed_groups & asker.groups:
            return "groups"
        if candidate.status is not None and not self._passes(candidate.status):
            return "status"
        if candidate.valid_from is not None and as_of < candidate.valid_from:
            return "not_yet_valid"
        if candidate.valid_until is not None and as_of >= candidate.valid_until:
            return "expired"
        for name, predicate in self.predicates.items():
            if not _holds(name, predicate, candidate, identity):
                return name
        return None

    def _passes(self, status: str) -> bool:
        passing = PUBLISHED_STATUSES if self.statuses is None else self.statuses
        return status.strip().casefold() in map(str.casefold, passing)

    def _doubt(self, candidate: Candidate, identity: Identity | None) -> str | None:
        if candidate.tenant is not None and (identity is None or identity.tenant is None):
            return "belongs to a tenant, so the request needs identity=Identity(tenant=...)."
        if candidate.allowed_groups is not None and identity is None:
            return "is restricted to groups, so the request needs identity=Identity(groups=...)."
        if candidate.tenant is None and self.require_tenant:
            return "has no tenant, and the filters require one."
        withheld = str(candidate.metadata.get("status")).lower() in ("draft", "deleted")
        for key in candidate.metadata:
            field = "status" if key == "status" and withheld else access_field_like(key)
            if field and getattr(candidate, field) is None and (identity or key == field):
                return (
                    f"has {key!r} in its metadata, where no filter reads it. "
                    f"Set its {field} field, or rename the key."
                )
        return None


_NOBODY = Identity()


def _holds(name: str, test: Predicate, candidate: Candidate, identity: Identity | None) -> bool:
    try:
        answer = test(candidate, identity)
    except Exception as error:
        raise UsageError(f"The predicate {name!r} raised {type(error).__name__}.") from error
    if answer not in (True, False):
        raise UsageError(f"The predicate {name!r} returned {type(answer).__name__}, not a bool.")
    return bool(answer)
