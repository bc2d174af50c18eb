# For compose.yaml.
global:
  scrape_interval: 5s
rule_files:
  - rules.yaml
scrape_configs:
  - job_name: guard
    static_configs:
      - targets: ["consumer:8000"]
