apiVersion: 1
providers:
  - name: kafka-guard
    type: file
    folder: kafka-guard
    allowUiUpdates: false
    options:
      path: /etc/grafana/dashboards/kafka-guard
