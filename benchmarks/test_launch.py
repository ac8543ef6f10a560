"""What `stella bench` measures, held to its targets."""

import pytest

from stella.frontends.bench import measure

PACES = {"paced": "20 ms apart", "back_to_back": "back to back"}


@pytest.fixture(scope="module")
def timing(report):
    found = measure()
    for pace, title in PACES.items():
        for row in found.launches:
            report(f"A two-line script, {title}", {"launch": row.name, **vars(getattr(row, pace))})
    rows = {row.name: row for row in found.launches}
    reasons = {each.name: each.reason for each in found.left_out}

    def timing(name, pace):
        if name not in rows:
            pytest.skip(f"{name}: {reasons.get(name, 'its backend does not work here')}")
        return getattr(rows[name], pace)

    return timing


@pytest.mark.parametrize(
    ("backend", "pace", "limit"),
    [
        ("namespaces", "paced", 1.5),
        ("seccomp", "paced", 1.5),
        ("namespaces", "back_to_back", 2.5),
        ("seccomp", "back_to_back", 1.75),
    ],
)
def test_a_gated_call_costs_little_more_than_a_bare_spawn(timing, backend, pace, limit):
    assert timing(f"foundry call, {backend}", pace).ratio <= limit


@pytest.mark.parametrize("wrapper", ["unshare -rn", "bubblewrap", "sandlock"])
def test_run_sandboxed_is_faster_than_a_wrapper(timing, wrapper):
    assert timing("run_sandboxed", "paced").median_ms < timing(wrapper, "paced").median_ms
