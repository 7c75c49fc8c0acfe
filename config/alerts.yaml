# Example Prometheus alert rules for polaris-agent. docs/operations.md lists the metrics.
groups:
  - name: polaris-agent
    rules:
      - alert: PolarisAgentUpstreamDown
        expr: polaris_agent_upstream_up == 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.link }} link of {{ $labels.instance }} reaches no registry. Answers come from the cache.

      - alert: PolarisAgentServicesTroubled
        expr: polaris_agent_cache_troubled_services > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} services are {{ $labels.trouble }} on {{ $labels.instance }}. `polaris-agent status` names them."

      - alert: PolarisAgentLookupsFailing
        expr: |
          sum by (job, instance) (rate(polaris_agent_http_responses_total{route=~".*/pick", status="5xx"}[5m]))
            / sum by (job, instance) (rate(polaris_agent_http_responses_total{route=~".*/pick"}[5m])) > 0.01
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: More than 1% of picks fail on {{ $labels.instance }}.

      - alert: PolarisAgentRegistrationsStuck
        expr: polaris_agent_registrations{state=~"pending|removing"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} registrations stay {{ $labels.state }} on {{ $labels.instance }}."

      - alert: PolarisAgentRulesSkipped
        expr: polaris_agent_skipped_rules > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} rules are not in force on {{ $labels.instance }}. The service's /rules says why."

      - alert: PolarisAgentLimitsAreLocal
        expr: polaris_agent_quota_local_counters > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} counts global limits alone, since it reaches no limiter."

      - alert: PolarisAgentDeliveryFailing
        expr: polaris_agent_delivery_failing_files > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} delivered files are out of date on {{ $labels.instance }}."

      - alert: PolarisAgentDiskTrouble
        expr: polaris_agent_disk_troubles > 0 or polaris_agent_registry_writable == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot keep its state on disk, or found some of it damaged."

      - alert: PolarisAgentNearALimit
        expr: |
          polaris_agent_connections / polaris_agent_connections_limit > 0.8
            or polaris_agent_watchers / polaris_agent_watchers_limit > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} uses more than 80% of its connections or watchers."
