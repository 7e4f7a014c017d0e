"""Reports that cannot be applied yet."""

from types import SimpleNamespace

from dispatcher.common.errors import StoreBusy
from dispatcher.engine.services import collect_reports
from dispatcher.lifecycle.reports import ReportBatch
from dispatcher.protocol import codec
from dispatcher.protocol.messages import Report, Reports
from tests.engine.cluster import Cluster


def test_a_report_that_was_deferred_gets_its_turn_while_others_keep_being_deferred(monkeypatch):
    cluster, seconds, tried = Cluster("memory"), 0.0, []

    def busy(self, worker, report):
        tried.append(report.run_id)
        raise StoreBusy("a user's transaction is in the way")

    monkeypatch.setattr(ReportBatch, "report", busy)
    monkeypatch.setattr(collect_reports, "time", SimpleNamespace(monotonic=lambda: seconds))
    for number in range(4):
        seconds = number * collect_reports.DEFER_SECONDS * 0.4
        tried.clear()
        cluster.send(codec.encode_reports(Reports("w", [Report("started", f"r{number}", 1, "d")])))
        cluster.engines[0].collect.step()
        assert ("r0" in tried) == (number in (0, 3))
