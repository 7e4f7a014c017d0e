# Example Prometheus rules. Add this file to rule_files, and tune the thresholds to your jobs.
# Every scheduler gives the same gauges, so these take the max; counters are summed.
groups:
  - name: dispatcher
    rules:
      - alert: DispatcherNoScheduler
        expr: absent(dispatcher_store_up) or max(dispatcher_schedulers) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No scheduler is firing. Run `dispatcher doctor`.

      - alert: DispatcherStoreAway
        expr: dispatcher_store_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Scheduler {{ $labels.instance }} cannot read the store."

      - alert: DispatcherBrokerAway
        expr: max(dispatcher_broker_up) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No scheduler can use the broker. Runs are waiting in the store.

      - alert: DispatcherTriggersOverdue
        expr: max(dispatcher_overdue_seconds) > 60 or max(dispatcher_triggers_set_aside) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: A trigger is overdue or set aside. `dispatcher doctor` names it.

      - alert: DispatcherQueueHasNoWorker
        expr: >-
          max by (queue) (dispatcher_backlog_runs) > 0
          and max by (queue) (dispatcher_queue_workers) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Queue {{ $labels.queue }} has work and no worker."

      - alert: DispatcherBacklogIsOld
        expr: max by (queue) (dispatcher_backlog_age_seconds) > 900
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A run has waited {{ $value | humanizeDuration }} in queue {{ $labels.queue }}."

      - alert: DispatcherQueueHasNoConsumer
        expr: >-
          max by (queue) (dispatcher_outside_queue_messages) > 0
          and max by (queue) (dispatcher_outside_queue_consumers) == 0
          unless on (queue) label_replace(dispatcher_feed_up, "queue", "$1", "feed", "(.*)")
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Queue {{ $labels.queue }} has messages and no consumer."

      - alert: DispatcherRunsAreUnroutable
        expr: max(dispatcher_unroutable_runs) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: A job's messages reach no queue. `dispatcher doctor` names it.

      - alert: DispatcherRepliesTimedOut
        expr: max(dispatcher_overdue_replies{cause="timed_out"}) > 0
        labels: {severity: critical}
        annotations:
          summary: Runs have failed for want of a reply. `dispatcher doctor` names the job.

      - alert: DispatcherConsumerIsBehind
        expr: max(dispatcher_overdue_replies{cause="behind"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Runs have waited for a consumer for longer than their timeout.

      - alert: DispatcherFeedIsDown
        expr: max by (feed) (dispatcher_feed_up) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.feed }} takes in no messages. `dispatcher feeds` says why."

      - alert: DispatcherFeedIsFull
        expr: max by (feed) (dispatcher_feed_full) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Feed {{ $labels.feed }} waits for its job's backlog to shrink."

      - alert: DispatcherDeadLetters
        expr: max(dispatcher_dead_letters) > 0
        labels: {severity: warning}
        annotations:
          summary: Messages could not be used. List them with `dispatcher dead-letters`.

      - alert: DispatcherLaneIsHeld
        expr: max(dispatcher_held_lanes{cause="failure"}) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: A failed run holds an ordered lane. `dispatcher doctor` names it.

      - alert: DispatcherLimitIsUndefined
        expr: max(dispatcher_undefined_limits) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: A job names a shared limit that is not defined. `dispatcher doctor` names it.

      - alert: DispatcherLimitKeepsRunsWaiting
        expr: max by (limit) (dispatcher_limit_waiting_runs) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "Runs have been waiting under the shared limit {{ $labels.limit }} for an hour."

      - alert: DispatcherRunsAreLate
        expr: >-
          histogram_quantile(0.95,
            sum by (le, queue) (rate(dispatcher_lateness_seconds_bucket[15m]))) > 60
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "One run in twenty in queue {{ $labels.queue }} starts over a minute late."

      - alert: DispatcherRunsFailed
        # The second half catches a group whose first failure came before its first scrape.
        expr: >-
          sum by (group) (increase(dispatcher_failures_total[15m])) > 0
          or sum by (group) (dispatcher_failures_total unless dispatcher_failures_total offset 15m) > 0
        labels: {severity: warning}
        annotations:
          summary: >-
            Runs of group {{ $labels.group }} have failed.
            List them with `dispatcher runs --state failed`.

      - alert: DispatcherFiresMissed
        expr: sum(increase(dispatcher_skips_total{reason="misfire"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Fires were skipped as too late. See `dispatcher runs --state skipped`.

      # This covers every job that has expect_every.
      - alert: DispatcherJobHasNotSucceeded
        expr: max by (job_key, group) (dispatcher_job_overdue_seconds) > 0
        labels: {severity: critical}
        annotations:
          summary: "Job {{ $labels.job_key }} is overdue for a success. `dispatcher why` explains."

      - alert: DispatcherWorkerNotReady
        expr: dispatcher_worker_ready == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Worker {{ $labels.instance }} is not taking jobs."
