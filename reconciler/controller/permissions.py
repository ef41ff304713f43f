"""Whether we may make the writes that the policy's moves ask for."""

from reconciler.engine.engine import Engine
from reconciler.kube.access import Access, is_allowed
from reconciler.kube.client import Client
from reconciler.kube.errors import ApiError
from reconciler.kube.refusals import Refusals
from reconciler.settings.moves import Method

ASK_EVERY = 30.0

RESOURCES = {Method.STEER: "nodes", Method.SURGE: "pods"}


def patch_rule(resource: str) -> str:
    return f'{{apiGroups: [""], resources: ["{resource}"], verbs: ["get", "patch"]}}'


class Permissions:
    """The API server's answers for the methods that the policy uses.

    A method counts as allowed until it is denied: a write that fails leads to no eviction, whereas a
    surge that is wrongly off would.
    """

    def __init__(self, client: Client, engine: Engine) -> None:
        self._client, self._engine = client, engine
        self._ask_at: dict[Method, float] = {}
        self._denied: set[Method] = set()
        self._refusals = {method: Refusals() for method in Method}

    def checks_off(self) -> dict[str, str]:
        return {
            f"moves.{method}": f"not allowed to patch {RESOURCES[method]}; "
            f"add the RBAC rule {patch_rule(RESOURCES[method])}"
            for method in sorted(self._denied)
        }

    async def update(self) -> None:
        """Ask about each method whose answer is old. For a policy that uses none, it does nothing."""
        live = (each for each in self._engine.policy.profiles if not each.dry_run)
        wanted = {method for profile in live for method in profile.moves.methods}
        self._denied &= wanted
        self._ask_at = {method: at for method, at in self._ask_at.items() if method in wanted}
        for method in sorted(wanted):
            if self._engine.now() >= self._ask_at.get(method, 0.0):
                await self._ask(method)
        self._engine.set_denied(frozenset(self._denied))

    async def _ask(self, method: Method) -> None:
        self._ask_at[method] = self._engine.now() + ASK_EVERY
        try:
            allowed = await self._is_allowed(method)
        except ApiError:
            self._refusals[method].interrupted()
            return
        if allowed:
            self._refusals[method].allowed()
            self._denied.discard(method)
        elif self._refusals[method].refused():
            self._denied.add(method)
        else:
            self._ask_at[method] = 0.0  # The next update asks again.

    async def _is_allowed(self, method: Method) -> bool:
        for verb in ("patch", "get"):
            if not await is_allowed(self._client, Access(verb, RESOURCES[method])):
                return False
        return True
