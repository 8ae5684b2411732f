"""Spidermon monitors for the child process."""

import json
from pathlib import Path

from spidermon import MonitorSuite
from spidermon.contrib.scrapy import monitors
from spidermon.core.actions import Action


class SaveVerdicts(Action):
    def run_action(self):
        verdicts = {
            type(result.monitor).__name__: result.status for result in self.result.monitor_results
        }
        Path("verdicts.json").write_text(json.dumps(verdicts))


class ClosingSuite(MonitorSuite):
    monitors = [
        monitors.ErrorCountMonitor,
        monitors.FieldCoverageMonitor,
        monitors.FinishReasonMonitor,
        monitors.ItemCountMonitor,
        monitors.ItemValidationMonitor,
        monitors.SuccessfulRequestsMonitor,
        monitors.UnwantedHTTPCodesMonitor,
    ]
    monitors_finished_actions = [SaveVerdicts]
