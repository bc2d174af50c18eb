# Leave this file out if Grafana has your Prometheus already, and put its uid in settings.toml.
apiVersion: 1
datasources:
  - name: Prometheus
    uid: prometheus
    type: prometheus
    access: proxy
    url: http://prometheus:9090
    jsonData:
      timeInterval: 5s # The scrape interval, from which Grafana works out $__rate_interval.
