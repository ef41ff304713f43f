"""Whether this replica is the one that decides."""

import anyio
import structlog

from reconciler.controller.ledger_sync import LedgerSync
from reconciler.kube.errors import ApiError
from reconciler.kube.lease import Elector

log = structlog.get_logger()


class Leadership:
    """The right to decide. It needs the Lease, if there is an election, and a ledger read in that term."""

    def __init__(self, elector: Elector | None, ledger_sync: LedgerSync | None) -> None:
        self.elector, self._ledger_sync = elector, ledger_sync
        self._term_of_ledger: int | None = None

    def in_charge(self) -> bool:
        return self._term_of_ledger is not None and self._term_of_ledger == self._term()

    async def take_charge(self) -> bool:
        """Read the ledger, if we hold the Lease. False if we do not, or if that failed."""
        if (term := self._term()) is None:
            return False
        try:
            if self._ledger_sync:
                await self._ledger_sync.load()
        except ApiError as error:
            log.warning("Waiting for the ledger before evicting", error=str(error))
            await anyio.sleep(1)
            return False
        self._term_of_ledger = term
        return True

    def _term(self) -> int | None:
        if not self.elector:
            return 0
        return self.elector.term if self.elector.leading else None
