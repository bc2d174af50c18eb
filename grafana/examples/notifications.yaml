# Warnings go to Slack. Critical alerts, which include any warning that lasts, also page.
#
# `policies` REPLACES the organisation's whole policy tree. If you have one, add only the route
# to it. Both variables must be set in Grafana's environment, or all provisioning fails.
apiVersion: 1
contactPoints:
  - orgId: 1
    name: guard-chat
    receivers:
      - uid: guard-chat
        type: slack
        settings:
          url: ${GUARD_ALERTS_SLACK_URL}
  - orgId: 1
    name: guard-pager
    receivers:
      - uid: guard-pager
        type: pagerduty
        settings:
          integrationKey: ${GUARD_ALERTS_PAGERDUTY_KEY}
          severity: critical
policies:
  - orgId: 1
    receiver: guard-chat
    group_by: [grafana_folder, alertname]
    routes:
      - receiver: guard-chat
        object_matchers:
          - [service, "=", kafka-guard]
        # One outage raises several alerts on a group, and they arrive as one message.
        group_by: [group, severity]
        group_wait: 30s
        repeat_interval: 4h
        routes:
          - receiver: guard-pager
            object_matchers:
              - [severity, "=", critical]
            repeat_interval: 30m
            continue: true
          - receiver: guard-chat
