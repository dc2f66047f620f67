groups:
  - name: asg-provider
    rules:
      - alert: AsgProviderNotReady
        expr: asg_provider_ready == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: AWS has not been read within --max-staleness, so the autoscaler has stopped scaling.

      - alert: AsgProviderLaunchesFailing
        expr: asg_provider_group_failed_nodes > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: AWS cannot launch the nodes that group {{ $labels.group }} needs.

      - alert: AsgProviderGroupMisconfigured
        expr: asg_provider_findings{severity="error", group!=""} > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Group {{ $labels.group }} has a problem ({{ $labels.code }}). Run asg-provider doctor.

      - alert: AsgProviderThrottled
        expr: sum(rate(cluster_autoscaler_aws_request_duration_seconds_count{status=~"Throttling.*|RequestLimitExceeded"}[10m])) > 0.1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: AWS keeps throttling the provider.

      - alert: AsgProviderNodesStayTainted
        expr: asg_provider_nodes_tracked{structure="given_up"} > 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: New Nodes could not be labelled, and take no pods. See their InitializationFailed Events.
