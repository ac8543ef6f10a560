import signal
import threading

import pytest
from waiting import wait_until

from stella.core.errors import Interrupted
from stella.frontends.worker import SessionWorker


@pytest.fixture
def worker(session):
    return SessionWorker(session)


def finish(worker):
    worker.stop()
    worker.run()


def touch(session, name):
    return lambda: session.call("bash", {"command": f"touch {name}"}).ok


def test_jobs_run_in_order_and_a_failure_ends_only_its_own(worker):
    done = []
    jobs = [worker.submit(lambda n=n: done.append(6 // n)) for n in (1, 0, 2)]

    finish(worker)

    assert done == [6, 3]
    assert isinstance(jobs[1].exception(), ZeroDivisionError)


def test_a_job_that_is_cancelled_in_the_queue_never_starts(worker, session, root):
    job = worker.submit(touch(session, "a"))
    worker.cancel(job)

    finish(worker)

    assert (job.cancelled(), (root / "a").exists()) == (True, False)


def test_a_cancellation_just_before_a_jobs_call_stops_that_call_alone(worker, session, root):
    first = worker.submit(lambda: (worker.cancel(first), touch(session, "a")()))
    second = worker.submit(lambda: (worker.cancel(first), touch(session, "b")())[1])

    finish(worker)

    assert isinstance(first.exception(), KeyboardInterrupt)
    assert (second.result(), (root / "a").exists()) == (True, False)


def test_a_running_job_is_cancelled_from_another_thread(worker, session, root):
    job = worker.submit(touch(session, "a; sleep 600"))
    threading.Thread(target=lambda: (wait_until((root / "a").exists), worker.cancel(job))).start()

    finish(worker)

    assert isinstance(job.exception(), KeyboardInterrupt)


def test_a_signal_during_a_job_ends_the_worker(worker):
    def signalled():
        raise Interrupted(signal.SIGTERM)

    worker.submit(signalled)

    with pytest.raises(Interrupted, match="SIGTERM"):
        finish(worker)
