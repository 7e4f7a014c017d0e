# Not run. These are values for the Helm chart of the Prometheus Adapter, and not a manifest.
rules:
  external:
    - seriesQuery: dispatcher_backlog_runs
      resources:
        overrides:
          namespace: { resource: namespace }
      name: { as: dispatcher_due_runs }
      # Every scheduler reports the whole store, so their values are not added up.
      metricsQuery: >-
        max by (queue) (dispatcher_backlog_runs{<<.LabelMatchers>>})
        + max by (queue) (dispatcher_running_runs{<<.LabelMatchers>>})
