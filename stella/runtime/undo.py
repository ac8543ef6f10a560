"""Take back all that a run changed, as a run of its own."""

from stella.core.errors import StellaError
from stella.core.report import Summary
from stella.ledger.undo import UndoPlan, UnfinishedRestore, apply_undo, nothing_to_undo, plan_undo
from stella.runtime.lifecycle import RunResult, Runtime
from stella.store import Store


def prepare_undo(runtime: Runtime, run_id: int | None) -> UndoPlan:
    """Work out what undoing a run would do, or raise why it cannot be undone."""
    # Runs of its own may be in a temporary store.
    if not runtime.run_ids:
        if not Store.exists(runtime.root):
            raise nothing_to_undo(run_id)
        if not Store.is_writable(runtime.root):
            raise StellaError(
                f"nothing was undone, because {runtime.root}/.stella is read-only; make it writable"
            )
    return plan_undo(runtime.open_ledger(), run_id)


def run_undo(runtime: Runtime, plan: UndoPlan) -> Summary:
    context = runtime.start_run("undo", plan.reason)
    try:
        apply_undo(runtime.open_ledger(), context.run, plan)
    except UnfinishedRestore:
        # Left open in the store, as if its process had died, so that the next one finishes it.
        runtime.current = None
        raise
    except BaseException as error:
        runtime.end_run(RunResult.of_error(error))
        raise
    return runtime.end_run(RunResult())
