"""A benchmark that stands in for a back end must keep up with the protocol."""

from benchmarks import gpu_host


def test_the_hosts_share_of_a_gpu_fit_is_timed_stage_by_stage(monkeypatch, capsys):
    monkeypatch.setattr(gpu_host, "N_ROWS", 1000)
    gpu_host.main()
    printed = capsys.readouterr().out
    for stage in "Edges", "Ordering rows", "Trees from downloaded arrays":
        assert f"| {stage} |" in printed
