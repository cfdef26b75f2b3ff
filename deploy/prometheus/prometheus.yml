global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: fedtutor
    authorization:
      # Compose mounts the coordinator's metrics token over this placeholder.
      credentials_file: token/metrics
    static_configs:
      - targets: [server:9100]
