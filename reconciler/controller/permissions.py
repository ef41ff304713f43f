"""Whether we may make the writes that the policy's moves ask for."""

import anyio

from reconciler.engine.engine import Engine
from reconciler.kube.client import Client
from reconciler.kube.errors import ApiError
from reconciler.settings.moves import Method

ASK_EVERY = 30.0
DOUBT_FOR = 3.0  # An API server that is starting forbids everything until it has read its roles.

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
        was_allowed = method in self._ask_at and method not in self._denied
        self._ask_at[method] = self._engine.now() + ASK_EVERY
        try:
            allowed = await self._is_allowed(method)
            if was_allowed and not allowed:
                await anyio.sleep(DOUBT_FOR)
                allowed = await self._is_allowed(method)
        except ApiError:
            return
        (self._denied.discard if allowed else self._denied.add)(method)

    async def _is_allowed(self, method: Method) -> bool:
        for verb in ("patch", "get"):
            body = {"spec": {"resourceAttributes": {"verb": verb, "resource": RESOURCES[method]}}}
            path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
            if not (await self._client.request("POST", path, body=body, timeout=4))["status"]["allowed"]:
                return False
        return True
